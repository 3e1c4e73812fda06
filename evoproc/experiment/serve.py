"""`evoproc serve`: a procedure as a model behind OpenAI's chat completion API."""

import contextlib
import importlib.util
import ipaddress
import logging
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pydantic

from evoproc.common.config_model import ConfigModel
from evoproc.common.errors import EvoprocError, InputError
from evoproc.experiment.solve import open_runner
from evoproc.models.providers.transport import read_api_key
from evoproc.models.settings import VariableName

log = logging.getLogger("evoproc")

_SHUTDOWN_TIMEOUT_SECONDS = 30
_DEFAULT_RETRIES = 2  # clients retry a 503 themselves, so an outage should reach them quickly


class _ServerSettings(ConfigModel):
    bind: str = "127.0.0.1"
    port: Annotated[int, pydantic.Field(ge=0, le=65535)] = 8000
    key_env: VariableName | None = None
    name: str | None = None
    max_requests: pydantic.PositiveInt = 512
    max_request_bytes: pydantic.PositiveInt = 2**20


def serve(proc: Any, **options: Any) -> None:
    """Serve `proc` at /v1/chat/completions until the process is interrupted.

    Args:
        proc: A procedure or an SOE config, its file or dict, or the name of a baseline.
        options: The keywords of `solve`, and those of the server:
            `port` (8000; 0 takes a free one);
            `bind`, an IP address (127.0.0.1; any but loopback needs `key_env`);
            `key_env`, the environment variable with the key that clients must send;
            `name`, the model's name (the file's stem);
            `max_requests` in progress (512); and `max_request_bytes` (1 MiB).

    Example:
        evoproc.serve("best.json", port=8000, model="gemma3")
    """
    with open_server(proc, **options) as (server, listener):
        server.run([listener])


@contextlib.contextmanager
def open_server(proc: Any, **options: Any) -> Iterator[tuple[Any, socket.socket]]:
    """Yield a Uvicorn server that has not started, and its socket. `options` are `serve`'s."""
    server_keys = {key: options.pop(key) for key in _ServerSettings.model_fields if key in options}
    settings = _ServerSettings.parse(server_keys, "the server settings")
    address = _parse_address(settings.bind)
    api_key = _read_server_key(settings, address.is_loopback)
    if not all(map(importlib.util.find_spec, ("starlette", "uvicorn"))):
        raise EvoprocError('serve needs its extra; in the checkout run `pip install ".[serve]"`')
    import uvicorn

    from evoproc.experiment.chat_app import ChatService

    options.setdefault("retries", _DEFAULT_RETRIES)
    name = settings.name or (Path(proc).stem if isinstance(proc, str | Path) else "procedure")
    host = f"[{address}]" if address.version == 6 else str(address)
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    with (
        open_runner(proc, **options) as runner,
        socket.create_server((str(address), settings.port), family=family) as listener,
    ):
        # asyncio sets this option only on sockets that name their protocol.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        service = ChatService(
            runner, name, api_key, settings.max_requests, settings.max_request_bytes
        )
        # Without a key, a web page could otherwise reach loopback through its own domain name.
        app = service.build_app(["*"] if api_key else [host, "localhost"])
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        log.info("Serving %s at http://%s:%d/v1", name, host, listener.getsockname()[1])
        yield uvicorn.Server(config), listener


def _parse_address(bind: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address("127.0.0.1" if bind == "localhost" else bind)
    except ValueError:
        raise InputError(f"`bind` must be an IP address, got {bind!r}") from None


def _read_server_key(settings: _ServerSettings, is_loopback: bool) -> str:
    """Return the key that clients must send. Only on loopback may it be empty."""
    if settings.key_env is None:
        if is_loopback:
            return ""
        raise InputError(
            f"{settings.bind} is not a loopback address, so the server needs a key;"
            " put one in an environment variable, and name that with --key-env"
        )
    if not (api_key := read_api_key(settings.key_env)):
        raise InputError(f"--key-env names {settings.key_env}, which is unset or empty")
    return api_key
