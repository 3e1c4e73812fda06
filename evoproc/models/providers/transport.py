"""The HTTP connection to one server: deadlines, classification of failures, and key redaction.

urllib3 sends the requests, at half the CPU time of httpx, which parses URLs and loads certificates.
"""

import base64
import contextlib
import ipaddress
import json
import os
import re
import time
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any

import httpx
import urllib3
from urllib3 import exceptions

from evoproc.common.errors import BackendError, InputError, Outage
from evoproc.models.base import Completion
from evoproc.models.deadline import get_remaining_seconds
from evoproc.models.failures import BilledOutage, RateLimited, RequestRejected

MAX_REPLY_BYTES = 64 * 2**20
_CONNECT_SECONDS = 10
_MAX_IDLE_CONNECTIONS = 256
_CHUNK_BYTES = 2**16
_OUT_OF_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit")
_GATEWAY_TIMEOUTS = (504, 524)  # the server behind the gateway may have completed the request
_PRIVATE_DOMAINS = ("localhost", "local", "localdomain", "internal", "lan", "home.arpa")


class ServerUnreachable(Outage):
    """No connection could be established with the server."""


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]  # case-insensitive
    body: bytes

    @property
    def is_success(self) -> bool:
        return httpx.codes.is_success(self.status)

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @cached_property
    def json(self) -> Any:
        """None if the body is not JSON."""
        try:
            return json.loads(self.body)
        except ValueError, RecursionError:
            return None


def read_api_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that cannot be sent in a header")
    return key


def parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise InputError(f"cannot use the host: {str(error).partition(':')[0]}") from None
    if url.scheme not in ("http", "https"):
        raise InputError(f"cannot use the host: its scheme is {url.scheme!r}, not http or https")
    return url


def is_in_domain(url: httpx.URL, domain: str) -> bool:
    return f".{url.host.rstrip('.')}".endswith(f".{domain}")


def is_public_host(url: httpx.URL) -> bool:
    """Return whether the host of `url` is a global IP address or a name in a public domain."""
    try:
        return ipaddress.ip_address(url.host).is_global
    except ValueError:
        return "." in url.host and not any(is_in_domain(url, name) for name in _PRIVATE_DOMAINS)


def _build_basic_credentials(url: httpx.URL) -> str:
    credentials = f"{url.username}:{url.password}".encode()
    return f"Basic {base64.b64encode(credentials).decode()}"


def _find_proxy(url: httpx.URL) -> httpx.URL | None:
    """Return the proxy that the environment, such as `HTTPS_PROXY`, sets for `url`."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or any(map(urllib.request.proxy_bypass, (url.host, url.netloc.decode()))):
        return None
    try:
        return parse_url(proxy)
    except InputError:
        raise InputError(f"the proxy for {url.host} must be an http or https URL") from None


def _create_pool(url: httpx.URL, proxy: httpx.URL | None) -> urllib3.HTTPConnectionPool:
    options: dict[str, Any] = {"maxsize": _MAX_IDLE_CONNECTIONS}
    if url.scheme == "https":
        options["ssl_context"] = httpx.create_ssl_context()
    if proxy:
        headers = {"proxy-authorization": _build_basic_credentials(proxy)} if proxy.userinfo else {}
        address = f"{proxy.scheme}://{proxy.netloc.decode()}"
        manager: urllib3.PoolManager = urllib3.ProxyManager(
            address, proxy_headers=headers, **options
        )
    else:
        manager = urllib3.PoolManager(**options)
    return manager.connection_from_host(url.raw_host.decode(), url.port, url.scheme)


class Connection:
    """A pool of connections to one server. It follows no redirect, so no other host gets a key."""

    def __init__(
        self,
        base: httpx.URL,
        *,
        key_variable: str | None,
        timeout: float,
        how_to_start: str,
        key_header: str | None = None,
    ) -> None:
        """The key in `key_variable` is sent as a bearer token, and under `key_header` if given."""
        self.host = f"{base.scheme}://{base.netloc.decode()}"  # without a password or a query
        self._base = base
        self._targets: dict[str, str] = {}
        self._key_variable = key_variable
        self._timeout = timeout
        self._how_to_start = how_to_start
        key = read_api_key(key_variable) if key_variable else ""
        self.has_key = bool(key)
        headers = {"authorization": f"Bearer {key}"} if key else {}
        if key and key_header:
            headers[key_header] = key
        if base.userinfo:
            headers["authorization"] = _build_basic_credentials(base)
        self._headers = headers | {"content-type": "application/json", "user-agent": "evoproc"}
        in_query = [value for name, value in base.params.items() if name != "api-version"]
        self._secrets = [secret for secret in (key, base.password, *in_query) if secret]
        self._proxy = _find_proxy(base)
        self._pool = _create_pool(base, self._proxy)

    def close(self) -> None:
        self._pool.close()

    def send_checked(self, path: str, body: Any = None) -> Response:
        """Call `send_request`, and raise `Outage` for a status that a retry may change."""
        response = self.send_request(path, body)
        self.raise_if_transient(response.status, response)
        return response

    def send_request(self, path: str, body: Any = None) -> Response:
        """POST `body`, or GET without one. Raises `Outage` if no complete response arrives."""
        try:
            return self._read_response(path, body)
        except exceptions.NewConnectionError, exceptions.ProxyError, exceptions.SSLError:
            raise ServerUnreachable(
                f"cannot connect to {self.host}; {self._how_to_start}"
            ) from None
        except exceptions.ConnectTimeoutError:
            get_remaining_seconds()  # raises if the timeout was the budget's deadline
            raise Outage(f"connecting to {self.host} timed out") from None
        except exceptions.TimeoutError, TimeoutError:
            get_remaining_seconds()
            advice = "lower --concurrency or raise `timeout`"
            raise BilledOutage(f"{self.host} timed out; {advice}") from None
        except (
            exceptions.ProtocolError,
            exceptions.DecodeError,
            exceptions.InvalidHeader,
        ) as error:
            cause = type(error).__name__
            raise BilledOutage(f"{self.host} broke off its reply ({cause})") from None

    def _read_response(self, path: str, body: Any) -> Response:
        seconds = min(self._timeout, get_remaining_seconds())
        deadline = time.monotonic() + seconds
        response = self._pool.urlopen(
            "GET" if body is None else "POST",
            self._get_target(path),
            None if body is None else json.dumps(body, allow_nan=False).encode(),
            self._headers,
            timeout=urllib3.Timeout(connect=min(seconds, _CONNECT_SECONDS), read=seconds),
            retries=False,
            redirect=False,
            assert_same_host=False,  # the pool's host may be a proxy
            preload_content=False,
        )
        content = bytearray()
        try:
            # The timeout applies to each read, and some services send spaces while they generate.
            while chunk := response.read1(_CHUNK_BYTES):
                content += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
                if len(content) > MAX_REPLY_BYTES:
                    raise BilledOutage(f"{self.host} sent more than {MAX_REPLY_BYTES // 2**20} MB")
        except exceptions.SSLError as error:  # after the handshake, so the request was sent
            raise exceptions.ProtocolError from error
        finally:
            response.close()  # closes the socket only if the body was not read to its end
            response.release_conn()
        return Response(response.status, response.headers, bytes(content))

    def _get_target(self, path: str) -> str:
        """Return the request target for `path`. A proxy that does not tunnel needs a URL."""
        if path not in self._targets:
            url = self._base.copy_with(path=self._base.path.rstrip("/") + path)
            origin = self.host if self._proxy and url.scheme == "http" else ""
            self._targets[path] = origin + url.raw_path.decode()
        return self._targets[path]

    def raise_if_transient(
        self, status: int, response: Response, usage: Completion | None = None
    ) -> None:
        """Raise `Outage` if a retry may change `status`. `usage` is what `response` reports."""
        if status not in (408, 429) and status < 500:
            return
        if _OUT_OF_CREDIT.search(response.text):
            raise BackendError(f"{self.host} says that the account is out of credit or quota")
        message = f"{self.host} answered {status}: {self.quote_body(response)}"
        if status == 429:
            raise RateLimited(message, _read_retry_after(response))
        if usage or status in _GATEWAY_TIMEOUTS:
            raise BilledOutage(message, usage, _read_retry_after(response))
        raise Outage(message, _read_retry_after(response))

    def build_rejection(self, response: Response, advice: str = "") -> BackendError:
        """Return the error for a `response` that a retry would not change."""
        if httpx.codes.is_redirect(response.status):
            return BackendError(f"{self.host} redirects elsewhere; give that address as the host")
        if response.status in (401, 403):  # the body may quote a part of the key
            hint = f"check {self._key_variable}"
            if not self._key_variable:
                hint = "no key was sent, so set `api_key_env` to the variable that holds its key"
            message = f"{self.host} answered {response.status}; {hint}"
        else:
            quoted = self.quote_body(response)
            message = f"{self.host} refused a request ({response.status}): {quoted}{advice}"
        is_account_error = response.status in (401, 402)
        return BackendError(message) if is_account_error else RequestRejected(message)

    def quote_body(self, response: Response) -> str:
        """Return the start of the body of `response`, with every secret redacted."""
        text = response.text.strip()
        for secret in self._secrets:
            text = text.replace(secret, "***").replace(json.dumps(secret)[1:-1], "***")
        return text[:300]


def _read_retry_after(response: Response) -> float:
    """Return the delay in seconds that `response` requests before a retry."""
    header = response.headers.get("retry-after", "")
    with contextlib.suppress(ValueError):
        return float(response.headers.get("retry-after-ms", "")) / 1000
    with contextlib.suppress(ValueError):
        return float(header)
    with contextlib.suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    in_body = re.search(r'"retryDelay":\s*"(\d{1,9}(?:\.\d{1,9})?)s"', response.text)  # Gemini
    return float(in_body[1]) if in_body else 0.0
