"""Converting a model to the embedded engine's format, once."""

import hashlib
import importlib.util
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from evoproc.common.errors import BackendError
from evoproc.common.files import get_cache_directory, write_text
from evoproc.common.seeds import compute_digest

log = logging.getLogger("evoproc")

MISMATCH_EXIT_CODE = 77  # of the module `export`, if the copy's output differs from the original's
_WEIGHTS = "openvino_model.bin"


def prepare_libraries() -> None:
    """Check for the extra and switch telemetry off. Importing openvino sends an event otherwise."""
    os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1", HF_HUB_DISABLE_TELEMETRY="1")
    if not importlib.util.find_spec("openvino_genai"):
        raise BackendError(
            "a local: model needs the embedded engine;"
            ' in the checkout run `pip install ".[local]"`,'
            " or name a server's model with --model ollama:NAME"
        )


def prepare_model(name: str) -> tuple[Path, str]:
    """Return the directory and digest of an int8 copy of `name`, a hub id or a directory."""
    source = Path(name).expanduser()
    if source.is_dir():
        files = sorted(path for path in source.iterdir() if path.is_file())
        source_digest = compute_digest(
            str(source.resolve()),
            [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files],
        )
    elif re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@[\w./-]+)?", name):
        source_digest = compute_digest(name)
    else:
        raise BackendError(f"{name!r} is neither a directory nor a hub id such as owner/model")
    cache_directory = get_cache_directory() / "models" / f"{source.name}-{source_digest[:12]}"
    cache_directory.mkdir(parents=True, exist_ok=True)
    directory = source if (source / _WEIGHTS).is_file() else cache_directory / "int8"
    with FileLock(cache_directory / "lock"):
        if directory != source and not (
            directory.exists() and (cache_directory / "checked").exists()
        ):
            _convert_model(source if source.is_dir() else _download_model(name), directory)
            write_text(cache_directory / "digest", _compute_content_digest(directory))
            write_text(cache_directory / "checked", "")
        if not (cache_directory / "digest").exists():
            write_text(cache_directory / "digest", _compute_content_digest(directory))
    return directory, (cache_directory / "digest").read_text()


def _compute_content_digest(directory: Path) -> str:
    hashes = []
    for name in (_WEIGHTS, "openvino_tokenizer.bin", "chat_template.jinja"):
        if (directory / name).exists():
            with (directory / name).open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return compute_digest(hashes)[:16]


def _download_model(name: str) -> Path:
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    log.info("downloading %s", name)
    try:
        # Safetensors only: the other weight formats are pickles.
        patterns = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
        return Path(
            snapshot_download(
                repository,
                revision=revision or None,
                allow_patterns=patterns,
                ignore_patterns="*/*",
            )
        )
    except Exception as error:  # the types depend on the HTTP client of the hub's release
        raise BackendError(
            f"{name!r} is not a directory, and the hub did not serve it: {error}"
        ) from None


def _convert_model(source: Path, target: Path) -> None:
    """Write a verified copy of `source` to `target`. An existing one is kept if it passes."""
    if not any(source.glob("*.safetensors")):
        raise BackendError(f"{source} holds neither safetensors weights nor {_WEIGHTS}")
    if target.exists() and _export_and_check(source, target).returncode == 0:
        return
    log.info("converting the model to int8; this happens once and takes a minute or two")
    partial_target = target.with_suffix(".part")
    shutil.rmtree(partial_target, ignore_errors=True)
    process = _export_and_check(source, partial_target)
    if process.returncode:
        shutil.rmtree(partial_target, ignore_errors=True)
        raise BackendError(_describe_failure(source, process))
    shutil.rmtree(target, ignore_errors=True)
    partial_target.rename(target)


def _export_and_check(source: Path, target: Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "evoproc.models.embedded.export", str(source), str(target)],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        check=False,
    )


def _describe_failure(source: Path, process: subprocess.CompletedProcess[str]) -> str:
    stderr = process.stderr.strip()
    if process.returncode == MISMATCH_EXIT_CODE:
        return (
            f"the embedded engine's copy of {source} disagrees with the original weights"
            f" ({stderr.splitlines()[-1]}); serve this model with Ollama or llama.cpp instead"
        )
    return f"cannot convert {source} (exit {process.returncode}): {stderr[-600:]}"
