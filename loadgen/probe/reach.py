"""First contact with a server, and what to tell the user when it goes wrong."""

import httpx
import msgspec

from tokenplan.loadgen.client.portable import CONNECT_TIMEOUT_S
from tokenplan.scenarios.errors import InputError, ServerError
from tokenplan.scenarios.secrets import public_url
from tokenplan.servers.control import ServedModel
from tokenplan.servers.endpoint import Endpoint

_UNNAMED = "unnamed"  # the model of a server that neither lists one nor needs one named


def names_of(endpoint: Endpoint, models: list[ServedModel]) -> str:
    return endpoint.quote(", ".join(model.id for model in models))


def _bad_key(endpoint: Endpoint, cause: str) -> ServerError:
    if endpoint.key:
        return ServerError(f"{endpoint!r} refused the key in {endpoint.api_key_env} ({cause})")
    if endpoint.wire.aws_service:
        return ServerError(f"{endpoint!r} refused the AWS credentials ({cause}); check their rights and the region")
    hint = f"set {endpoint.api_key_env}" if endpoint.api_key_env else "name its variable with --api-key-env"
    return ServerError(f"{endpoint!r} wants an API key ({cause}); {hint}")


def _unreachable(endpoint: Endpoint, error: httpx.HTTPError) -> ServerError:
    if isinstance(error, httpx.TimeoutException):
        cause = f"no reply within {CONNECT_TIMEOUT_S:g} s"
    else:
        cause = endpoint.quote(str(error))
    if "CERTIFICATE" in cause:
        hint = "name its CA with --ca-file, or ca_file in a study"
    else:
        hint = "check the URL, and that the server is up"
    return ServerError(f"cannot reach {endpoint!r}: {cause}; {hint}")


def reach(client: httpx.Client, endpoint: Endpoint) -> None:
    """Raises ServerError unless the server is there."""
    lists_models = endpoint.wire.lists_models
    try:
        with client.stream("GET", endpoint.models_url if lists_models else endpoint.url("/")) as reply:
            status = reply.status_code
    except httpx.HTTPError as error:
        if not lists_models and not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            return  # a small server may know no route but its own, and hang up on any other
        raise _unreachable(endpoint, error) from None
    if status in (401, 403) and lists_models and not endpoint.model:
        raise _bad_key(endpoint, f"HTTP {status}")


def with_a_model(endpoint: Endpoint, models: list[ServedModel]) -> Endpoint:
    if endpoint.model:
        return endpoint
    if len(models) > 1:
        raise InputError(f"{endpoint!r} serves {names_of(endpoint, models)}; choose one with --model")
    if not models and endpoint.wire.needs_model:
        if not endpoint.wire.lists_models:
            raise InputError(f"the protocol {endpoint.protocol} needs a model's name; give it with --model")
        raise ServerError(f"{endpoint!r} lists no models; check the URL, which usually ends in /v1, or give --model")
    return msgspec.structs.replace(endpoint, model=models[0].id if models else _UNNAMED)


def unusable(endpoint: Endpoint, cause: str, status: int | None, other_models: str) -> ServerError:
    """Returns the error for a server that failed a small request, with the likeliest remedy."""
    if status in (401, 403):
        return _bad_key(endpoint, cause)
    if other_models and endpoint.wire.needs_model and status in (400, 404, 422):
        return ServerError(f'{endpoint!r} does not serve the model "{endpoint.model}"; it serves {other_models}')
    hint = ""
    if status in (404, 405) or (status and 300 <= status < 400):
        url = "the URL, which usually ends in /v1" if endpoint.wire.base == "/v1" else "the URL"
        hint = f"; check the model's name, the protocol, and {url}"
    elif "only for api versions" in cause:
        hint = "; end the URL in /openai/v1, or add ?api-version= with that version"
    elif "chat template" in cause:
        hint = "; for a base model, choose the protocol openai-completions"
    elif status == 200 and endpoint.mapping and not cause.startswith("error in the stream"):
        hint = "; check the mapping's framing, text and end against a real reply"
    return ServerError(f"{public_url(endpoint.request_url)} did not answer a small request: {cause}{hint}")
