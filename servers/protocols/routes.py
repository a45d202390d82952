"""The protocols that come with tokenplan, and what a URL says of them."""

import re
from dataclasses import dataclass, replace
from urllib.parse import quote, unquote

from tokenplan.scenarios.errors import InputError
from tokenplan.servers.protocols.vendors.anthropic import Anthropic
from tokenplan.servers.protocols.vendors.azure import Azure, AzureResponses
from tokenplan.servers.protocols.vendors.bedrock import Bedrock
from tokenplan.servers.protocols.vendors.llamacpp import LlamaCpp
from tokenplan.servers.protocols.vendors.ollama import Ollama
from tokenplan.servers.protocols.vendors.openai import OpenAI
from tokenplan.servers.protocols.vendors.responses import Responses
from tokenplan.servers.protocols.vendors.sagemaker import SageMaker
from tokenplan.servers.protocols.vendors.sglang import SGLang
from tokenplan.servers.protocols.vendors.tgi import TGI
from tokenplan.servers.protocols.vendors.triton import Triton, TritonLLMAPI
from tokenplan.servers.protocols.wire import Wire

DEFAULT = "openai-chat"
# A URL's route means the first that it fits, so a longer route comes before one that it ends with.
WIRES: dict[str, Wire] = {
    DEFAULT: OpenAI(chat=True),
    "openai-completions": OpenAI(chat=False),
    "openai-responses": Responses(),
    "azure-chat": Azure(chat=True),
    "azure-completions": Azure(chat=False),
    "azure-responses": AzureResponses(),
    "anthropic": Anthropic(),
    "bedrock": Bedrock(),
    "sagemaker": SageMaker(OpenAI(chat=True)),
    "sagemaker-tgi": SageMaker(TGI()),
    "ollama-chat": Ollama(chat=True),
    "ollama-generate": Ollama(chat=False),
    "llamacpp": LlamaCpp(),
    "triton": Triton(),
    "triton-llmapi": TritonLLMAPI(),
    "tgi": TGI(),
    "sglang": SGLang(),
    "trtllm-serve": OpenAI(chat=True),
    "nim": OpenAI(chat=True),
    "ovms": OpenAI(chat=True, base="/v3", forcing=("ignore_eos",)),
}
_HOSTS = {
    r"api\.anthropic\.com": "anthropic",
    r"(.*\.)?bedrock-runtime(-fips)?\..*\.amazonaws\.com(\.cn)?": "bedrock",
    r"(.*\.)?runtime(-fips)?\.sagemaker\..*\.amazonaws\.com(\.cn)?": "sagemaker",
}
_AZURE_HOST = r".*\.(openai|cognitiveservices|services\.ai)\.azure\.com"
_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)$")


@dataclass(frozen=True)
class SplitPath:
    """A URL's path, cut where a route begins."""

    base: str
    route: str = ""
    protocol: str | None = None  # whose route it is
    model: str = ""  # if the path names one


def _split_at_route(path: str, wires: dict[str, Wire]) -> SplitPath:
    for name, wire in wires.items():
        pattern = re.escape(wire.path.rstrip("/")).replace(r"\{model\}", r"([^/]+)(?:/versions/\d+)?")
        if not pattern:
            continue
        if route := re.search(f"{pattern}$", path):
            model = unquote(route[1]) if route.groups() else ""
            return SplitPath(base=path[: route.start()], route=route[0], protocol=name, model=model)
    return SplitPath(base=path)


def split_path(path: str, wires: dict[str, Wire]) -> SplitPath:
    """Cuts a path at the first of the wires' routes that it ends with. An Azure deployment counts as its model."""
    split = _split_at_route(path, wires)
    if deployment := _DEPLOYMENT.search(split.base):
        return replace(split, model=unquote(deployment[1]))
    return split


def _protocol_of_host(host: str) -> str | None:
    for pattern, name in _HOSTS.items():
        if re.fullmatch(pattern, host):
            return name
    return None


def _is_azure(host: str, base: str) -> bool:
    if _DEPLOYMENT.search(base):
        return True
    return re.fullmatch(_AZURE_HOST, host) is not None and base in ("", "/openai/v1")


def implied_protocol(host: str, path: SplitPath) -> str | None:
    """Returns the protocol that a URL's route or host gives away, if any."""
    name = path.protocol or _protocol_of_host(host)
    if _is_azure(host, path.base):
        return (name or DEFAULT).replace("openai-", "azure-")
    return name


def with_model(template: str, model: str) -> str:
    return template.replace("{model}", quote(model, safe=""))


def base_for(wire: Wire, given: str, model: str) -> str:
    """Returns the path that the wire's route hangs from. A bare /v1 is only people's habit, and gives way."""
    if wire.base is None or given not in ("", "/v1"):
        return given
    if "{model}" in wire.base and not model:
        raise InputError("Azure needs the deployment's name; give it with --model, or in the URL")
    return with_model(wire.base, model)
