"""Certificate verification, against an HTTPS server on loopback."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from evoproc.models.providers.transport import Connection, ServerUnreachable, parse_url


class EmptyObjectHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-length", "2")
        self.end_headers()
        self.wfile.write(b"{}")


@pytest.fixture
def trusted_authority(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return authority


def fetch_page(certificate):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), EmptyObjectHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = parse_url(f"https://127.0.0.1:{server.server_port}")
        connection = Connection(url, key_variable=None, timeout=5, how_to_start="start it")
        with contextlib.closing(connection):
            return connection.send_request("/page").json


def test_a_trusted_certificate_is_accepted(trusted_authority):
    assert fetch_page(trusted_authority.issue_cert("127.0.0.1")) == {}


def test_a_certificate_of_another_authority_is_refused(trusted_authority):
    with pytest.raises(ServerUnreachable):
        fetch_page(trustme.CA().issue_cert("127.0.0.1"))


def test_a_certificate_for_another_host_is_refused(trusted_authority):
    with pytest.raises(ServerUnreachable):
        fetch_page(trusted_authority.issue_cert("other.test"))
