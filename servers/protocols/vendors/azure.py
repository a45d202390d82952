"""Azure's routes to OpenAI's streams: by deployment with an api-version, or under /openai/v1."""

from tokenplan.servers.protocols.vendors.openai import OpenAI
from tokenplan.servers.protocols.vendors.responses import Responses

API_VERSION = "2024-10-21"
_KEY_ENV = "AZURE_OPENAI_API_KEY"


def _headers(key: str) -> dict[str, str]:
    if key.startswith("eyJ"):  # an Entra token, which is a JWT
        return {"Authorization": f"Bearer {key}"}
    return {"Api-Key": key} if key else {}


class Azure(OpenAI):
    key_env = _KEY_ENV
    lists_models = False  # it lists base models, not deployments

    def __init__(self, chat: bool) -> None:
        super().__init__(chat, base="/openai/deployments/{model}", forcing=())

    def headers(self, key: str) -> dict[str, str]:
        return _headers(key)


class AzureResponses(Responses):
    base = "/openai/v1"
    key_env = _KEY_ENV
    lists_models = False
    forcing = ()

    def headers(self, key: str) -> dict[str, str]:
        return _headers(key)
