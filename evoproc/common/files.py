"""Reading JSON and YAML within size limits, and writing files atomically."""

import difflib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from evoproc.common.errors import InputError

MAX_DOCUMENT_BYTES = 4 * 2**20
MAX_BULK_DOCUMENT_BYTES = 256 * 2**20
MAX_NESTING = 32
NESTING_ERROR = f"nested deeper than the limit of {MAX_NESTING} levels"
MAX_VALUES = 200_000  # counted after YAML aliases are expanded


def get_cache_directory() -> Path:
    """Return the directory of the downloads, models and replies that runs share."""
    return Path(
        os.environ.get("EVOPROC_CACHE") or platformdirs.user_cache_dir("evoproc")
    ).expanduser()


def check_file(path: Path, max_bytes: int) -> None:
    """Raise `InputError` unless `path` is a file of at most `max_bytes`."""
    if not path.is_file():
        raise InputError(
            f"{path}: {'this is a directory, not a file' if path.is_dir() else 'no such file'}"
        )
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: the file is larger than the limit of {max_bytes // 2**20} MB")


def read_text(path: Path, max_bytes: int) -> str:
    check_file(path, max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def build_unique_dict(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return `pairs` as a dict. A duplicate key, which parsers ignore, raises `ValueError`."""
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} is given twice")
        mapping[key] = value
    return mapping


class _UniqueKeyLoader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        names = (key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        # `ConfigModel` has a better error for digit keys, which come from numbers such as 1,000.
        build_unique_dict((name, None) for name in names if not name.isdigit())
        return node


def read_document(path: Path, bulk_key: str | None = None) -> Any:
    """Return the content of a config or procedure file: JSON if its name says so, else YAML.

    A JSON file with the key `bulk_key` may be larger, and the caller limits that key's values.
    """
    is_json = path.suffix.lower() == ".json"
    bulk_key = bulk_key if is_json else None
    text = read_text(path, MAX_BULK_DOCUMENT_BYTES if bulk_key else MAX_DOCUMENT_BYTES)
    if bulk_key and f'"{bulk_key}"' not in text:
        check_file(path, MAX_DOCUMENT_BYTES)
    try:
        document = (
            json.loads(text, object_pairs_hook=build_unique_dict)
            if is_json
            else yaml.load(text, _UniqueKeyLoader)
        )
        check_document_size(document, bulk_key)
    except RecursionError:
        raise InputError(f"{path}: {NESTING_ERROR}") from None
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(
            f"{path}: cannot read it as {'JSON' if is_json else 'YAML'}: {error}"
        ) from None
    return document


def check_document_size(document: Any, skipped_key: str | None = None) -> None:
    """Raise `ValueError` if `document` exceeds `MAX_NESTING` or `MAX_VALUES`.

    Python parses JSON far deeper than it can copy it. Values under `skipped_key` are not checked.
    """
    level, value_count = [document], 0
    for _ in range(MAX_NESTING):
        containers = [value for value in level if isinstance(value, dict | list)]
        groups = [
            [value for key, value in container.items() if not skipped_key or key != skipped_key]
            if isinstance(container, dict)
            else container
            for container in containers
        ]
        value_count += sum(map(len, groups))
        if value_count > MAX_VALUES:
            raise ValueError(f"more than the limit of {MAX_VALUES:,} values")
        level = [value for group in groups for value in group]
        if not level:
            return
    raise ValueError(NESTING_ERROR)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with `text` atomically, so that a kill or a full disk loses nothing."""
    temporary_path = path.with_name(f".{path.name}.part")
    temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    temporary_path.replace(path)


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def format_suggestion(name: object, valid_names: Iterable[str]) -> str:
    """Return the end of an error message about a `name` that is not in `valid_names`."""
    by_lowercase = {valid_name.lower(): valid_name for valid_name in valid_names}
    matches = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1)
    if matches:
        return f"did you mean {by_lowercase[matches[0]]!r}?"
    return f"expected one of: {', '.join(by_lowercase.values()) or '(none)'}"
