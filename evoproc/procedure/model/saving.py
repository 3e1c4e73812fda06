"""Writing a procedure's document to a file."""

from pathlib import Path
from typing import Any

import yaml

from evoproc.common.errors import InputError
from evoproc.common.files import MAX_DOCUMENT_BYTES, check_document_size, write_json, write_text


def write_document(path: Path, document: Any, has_demo_pool: bool) -> None:
    """Write `document` as YAML if `path` ends in .yaml or .yml, and otherwise as JSON."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        write_json(path, document)
        return
    text = yaml.safe_dump(document, sort_keys=False)
    if has_demo_pool:
        _check_yaml_limits(path, document, text)
    write_text(path, text)


def _check_yaml_limits(path: Path, document: Any, text: str) -> None:
    """Raise `InputError` if `load_procedure` would reject `text`, the YAML of `document`."""
    try:
        check_document_size(document)
        if len(text) > MAX_DOCUMENT_BYTES:
            raise ValueError(f"larger than the limit of {MAX_DOCUMENT_BYTES // 2**20} MB")
    except ValueError as error:
        raise InputError(f"{path}: {error} for YAML; save a large demo pool as .json") from None
