import pytest

from tokenplan.scenarios.errors import InputError
from tokenplan.servers.endpoint import endpoint_at

SECRET = "sk-9f8e7d6c"


def at(url, api_key_env=None):
    return endpoint_at(url, protocol=None, model=None, api_key_env=api_key_env)


@pytest.mark.parametrize(
    ("given", "route"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1/chat/completions", "/v1/chat/completions"),
        ("/team/v1/completions?api-version=1", "/team/v1/completions?api-version=1"),
    ],
)
def test_a_url_may_be_the_host_its_v1_or_the_whole_route(given, route):
    endpoint = at(f"https://example.com{given}")
    assert endpoint.url(endpoint.wire.path) == f"https://example.com{route}"


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://example.com", "TEAM_KEY"),
        (f"https://me:{SECRET}@example.com", None),
        (f"https://example.com/v1?key={SECRET}", None),
    ],
)
def test_a_key_that_the_server_repeats_is_hidden(monkeypatch, url, variable):
    monkeypatch.setenv("TEAM_KEY", SECRET)
    endpoint = at(url, variable)
    assert endpoint.quote(f"wrong key\x1b\n{SECRET}") == "wrong key [hidden]"
    assert repr(endpoint) == "https://example.com/v1"


def test_a_named_variable_must_be_set(monkeypatch):
    monkeypatch.delenv("TEAM_KEY", raising=False)
    with pytest.raises(InputError, match=r"TEAM_KEY .* not set"):
        at("https://example.com", "TEAM_KEY")


def test_a_secret_nested_in_the_body_is_hidden_from_a_servers_echo():
    body = {"auth": [{"api_key": "nested-secret"}], "user": "plain"}
    endpoint = endpoint_at("http://127.0.0.1:1", protocol=None, model=None, api_key_env=None, extra_body=body)
    assert (endpoint.quote("nested-secret plain"), endpoint.holds_a_secret) == ("[hidden] plain", True)
