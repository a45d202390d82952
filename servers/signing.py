"""AWS's request signatures, made by botocore with whatever credentials it finds."""

import functools
import importlib.util
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from tokenplan.scenarios.errors import InputError

# AWS quotes a request that it finds wrongly signed, session token and all.
USED_SECRETS: set[str] = set()

_REGION_IN_HOST = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-\d+)\.")
_SIGNED_HEADERS = ("x-amz", "content-type")  # how their names start


def require_botocore() -> None:
    if importlib.util.find_spec("botocore") is None:
        raise InputError("Bedrock and SageMaker need botocore; install tokenplan[aws]")


def _credentials_error(error: Exception) -> InputError:
    return InputError(f"cannot get AWS credentials: {' '.join(str(error).split())}; check them with the AWS CLI")


@functools.cache
def _credentials_and_region() -> tuple[Any, str | None]:
    """Finds the credentials and the default region once for each process, since that may take a request."""
    require_botocore()
    from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped, unused-ignore]
    from botocore.session import Session  # type: ignore[import-untyped, unused-ignore]

    try:
        session = Session()
        credentials = session.get_credentials()
        region = session.get_config_variable("region")
    except (BotoCoreError, ClientError) as error:
        raise _credentials_error(error) from None
    if credentials is None:
        raise InputError("found no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    return credentials, region


class Signer:
    def __init__(self, service: str, url: str, headers: Mapping[str, str]) -> None:
        self._credentials, default_region = _credentials_and_region()
        from botocore import auth, awsrequest, exceptions  # type: ignore[import-untyped, unused-ignore]

        self._auth_class = auth.SigV4Auth
        self._request_class = awsrequest.AWSRequest
        self._credential_failures = (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError)
        self._service = service
        self._url = url
        parts = urlsplit(url)
        region_in_host = _REGION_IN_HOST.search(parts.hostname or "")
        self._region = region_in_host[1] if region_in_host else default_region
        if not self._region:
            raise InputError("the URL names no AWS region; set AWS_DEFAULT_REGION")
        to_sign = {name: value for name, value in headers.items() if name.lower().startswith(_SIGNED_HEADERS)}
        self._headers = {"Host": parts.netloc} | to_sign
        self._current_credentials()  # a role's first credentials are fetched now, not inside a timed request

    def _current_credentials(self) -> Any:
        try:
            credentials = self._credentials.get_frozen_credentials()
        except self._credential_failures as error:
            raise _credentials_error(error) from None
        secrets = (credentials.access_key, credentials.secret_key, credentials.token)
        USED_SECRETS.update(secret for secret in secrets if secret)
        return credentials

    def sign(self, body: bytes) -> dict[str, str]:
        """Returns the headers that were signed, and the signature."""
        request = self._request_class("POST", self._url, self._headers, body)
        self._auth_class(self._current_credentials(), self._service, self._region).add_auth(request)
        return dict(request.headers.items())
