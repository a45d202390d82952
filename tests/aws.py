"""Made-up AWS credentials, and a check of signatures that is written from AWS's description of them."""

import hashlib
import hmac
import os
import re
from urllib.parse import quote

import pytest

from tokenplan.servers import signing

SECRET, TOKEN = "made-up-secret", "made-up-session-token"


@pytest.fixture(autouse=True)
def made_up_keys(monkeypatch, tmp_path):
    """No real key is read, and botocore asks no one for any."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "ANTHROPIC_", "OPENAI_", "OLLAMA_", "HF_")):
            monkeypatch.delenv(name)
    files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), str(tmp_path / "none"))
    keys = {"AWS_ACCESS_KEY_ID": "MADEUPID", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": TOKEN}
    for name, value in (
        files | keys | {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "eu-west-3"}
    ).items():
        monkeypatch.setenv(name, value)
    signing._credentials_and_region.cache_clear()


def signed_for(request):
    """The region and service of a request whose signature is right."""
    form = r"AWS4-HMAC-SHA256 Credential=MADEUPID/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, names, signature = re.fullmatch(form, request.headers["Authorization"]).groups()
    assert {"host", "x-amz-date", "x-amz-security-token"} <= set(names.split(";"))
    headers = "".join(f"{name}:{','.join(request.headers.get_all(name))}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(request.target), "", headers, names, hashlib.sha256(request.raw).hexdigest()])
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for text in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['X-Amz-Date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, text.encode(), "sha256")
    return tuple(scope.split("/")[1:3]) if key.hex() == signature else None
