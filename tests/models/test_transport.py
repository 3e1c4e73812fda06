"""Proxies, credentials in a URL, and reuse of connections."""

import contextlib

import pytest

from evoproc.common.errors import InputError
from evoproc.models.providers.transport import Connection, ServerUnreachable, parse_url

PAGE = {"status": "ok"}


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def open_connection(url):
    connection = Connection(parse_url(url), key_variable=None, timeout=5, how_to_start="start it")
    return contextlib.closing(connection)


def send_chat(url):
    body = {"messages": [{"role": "user", "content": "1 plus 2?"}], "temperature": 0, "seed": 1}
    with open_connection(url) as connection:
        return connection.send_request("/api/chat", body)


def test_proxy_receives_the_absolute_url(serve, server, monkeypatch):
    proxy = serve(server.model)
    proxy.pages[f"{server.url}/page"] = PAGE
    monkeypatch.setenv("http_proxy", proxy.url)
    with open_connection(server.url) as connection:
        assert connection.send_request("/page").json == PAGE


def test_proxy_receives_its_credentials(serve, server, monkeypatch):
    proxy = serve(server.model)
    monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//a:b@"))
    send_chat(server.url)
    assert proxy.headers[0]["proxy-authorization"] == "Basic YTpi"


def test_no_proxy_bypasses_the_proxy(serve, server, monkeypatch):
    monkeypatch.setenv("http_proxy", serve(server.model).url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    send_chat(server.url)
    assert len(server.bodies) == 1


def test_socks_proxy_is_refused(server, monkeypatch):
    monkeypatch.setenv("all_proxy", server.url.replace("http", "socks5"))
    with pytest.raises(InputError, match="proxy for 127.0.0.1"):
        open_connection(server.url)


def test_credentials_in_the_url_are_sent_as_basic_authorization(server):
    send_chat(server.url.replace("//", "//a:b@"))
    assert server.headers[0]["authorization"] == "Basic YTpi"


def test_failed_tls_handshake_is_an_unreachable_server(server):
    with pytest.raises(ServerUnreachable):
        send_chat(server.url.replace("http", "https"))


def test_requests_reuse_one_connection(server):
    addresses = []
    server.verify_request = lambda request, address: not addresses.append(address)
    with open_connection(server.url) as connection:
        for _ in range(3):
            connection.send_request("/api/version")
    assert len(addresses) == 1
