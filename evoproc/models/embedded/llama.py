"""`gguf:` models, on llama.cpp in this process. It needs no torch, and uses Metal on a Mac."""

import hashlib
import importlib.util
import os
import re
import secrets
from pathlib import Path
from typing import Any

import psutil

from evoproc.common.errors import BackendError
from evoproc.common.files import get_cache_directory, write_text
from evoproc.common.seeds import compute_digest
from evoproc.models.base import Backend, Completion, Request
from evoproc.models.failures import RequestRejected
from evoproc.models.providers.chat_replies import InvalidResponse, ServerError, read_reply
from evoproc.models.providers.dialects import Dialect
from evoproc.models.retry import HostPool
from evoproc.models.settings import Settings

MAX_TOKENS = 512
_SLOT_COUNT = 8  # requests in a batch; each has an attention cache as long as the context
_CONTEXT = 4096
_PROMPT_CACHE_MEGABYTES = 1024  # for the prefixes that no slot currently holds
_HUB_FILE = re.compile(r"(\w[\w.-]*/[\w.-]+)/([\w./-]+\.gguf)(?:@([\w./-]+))?")
# Sample by the temperature alone.
_SAMPLER = {"top_k": 0, "top_p": 1, "min_p": 0}


def open_backend(name: str, settings: Settings) -> Backend:
    if not importlib.util.find_spec("xllamacpp"):
        raise BackendError(
            'a gguf: model needs llama.cpp; in the checkout run `pip install ".[gguf]"`'
        )
    file = _locate_file(name)
    slot_count, context = settings.concurrency or _SLOT_COUNT, settings.context or _CONTEXT
    model = LlamaModel(file, slot_count, context, settings.max_tokens or MAX_TOKENS)
    return Backend(
        HostPool({file.name: model}, retries=0),
        name=f"gguf:{file.name}",
        identity=f"gguf:{_get_weights_digest(file)} context={context}",
        max_tokens=model.max_tokens,
        concurrency=slot_count,
        close=model.close,
    )


def _locate_file(name: str) -> Path:
    file = Path(name).expanduser()
    if not file.is_file():
        file = _download_file(name)
    with file.open("rb") as weights:
        if weights.read(4) != b"GGUF":
            raise BackendError(f"{file} is not a GGUF file")
    return file


def _download_file(name: str) -> Path:
    match = _HUB_FILE.fullmatch(name)
    if not match:
        raise BackendError(
            f"{name!r} is neither a file nor a hub name such as OWNER/REPO/FILE.gguf"
        )
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, file, revision = match.groups()
    if isinstance(cached := try_to_load_from_cache(repository, file, revision=revision), str):
        return Path(cached)  # a later run needs no network, and keeps its weights
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the types depend on the HTTP client of the hub's release
        raise BackendError(
            f"{name!r} is not a file, and the hub did not serve it: {error}"
        ) from None


def _get_weights_digest(file: Path) -> str:
    """Return the digest of `file`, cached because hashing takes longer than loading."""
    file_key = compute_digest(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns)
    digest_path = get_cache_directory() / "models" / f"{file_key}.digest"
    if not digest_path.exists():
        digest_path.parent.mkdir(parents=True, exist_ok=True)
        with file.open("rb") as weights:
            write_text(digest_path, hashlib.file_digest(weights, "sha256").hexdigest()[:16])
    return digest_path.read_text()


class LlamaModel:
    def __init__(self, file: Path, slot_count: int, context: int, max_tokens: int) -> None:
        import xllamacpp

        self.max_tokens = max_tokens
        options = xllamacpp.CommonParams()
        options.model.path = str(file)
        options.n_parallel = slot_count
        options.n_ctx = slot_count * context
        options.cache_ram_mib = _PROMPT_CACHE_MEGABYTES
        options.cpuparams.n_threads = options.cpuparams_batch.n_threads = _get_thread_count()
        options.verbosity = 0
        # The library always listens. Calls bypass HTTP, and the random key blocks other clients.
        options.hostnames = ["127.0.0.1"]
        options.api_keys = [secrets.token_urlsafe(32)]
        options.ui = options.endpoint_slots = False
        options.offline = True
        try:
            self._server: Any = xllamacpp.Server(options)
        except RuntimeError as error:
            raise BackendError(f"llama.cpp cannot load {file}: {error}") from None
        self.address: str = self._server.listening_address

    def complete(self, request: Request) -> Completion:
        body = Dialect().build_fields(request, self.max_tokens) | _SAMPLER
        try:
            reply = self._server.handle_chat_completions(body)
        except RuntimeError as failure:
            raise RequestRejected(f"llama.cpp failed: {failure}") from None
        if error := ServerError.from_response(200, reply):
            if error.outcome:
                return Completion("", finish=error.outcome)
            raise RequestRejected(f"llama.cpp failed: {error.text:.300}")
        try:
            return read_reply(request, reply)
        except InvalidResponse as invalid_response:
            raise RequestRejected(f"llama.cpp returned {invalid_response}") from None

    def close(self) -> None:
        self._server = None  # the library stops when its last reference goes


def _get_thread_count() -> int:
    """Return at most the core count: more threads make llama.cpp many times slower."""
    process = psutil.Process()
    available_count = (
        len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    )
    return min(filter(None, (available_count, max(2, psutil.cpu_count(logical=False) or 0))))
