"""Reading JSON, JSON Lines, and directories with a JSON file for each question."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import NESTING_ERROR, build_unique_dict, read_text
from evoproc.tasks.example import normalize_column_name
from evoproc.tasks.importing.columns import ID_COLUMNS
from evoproc.tasks.importing.table import (
    MAX_FILE_BYTES,
    Table,
    build_record_table,
    check_uncompressed_size,
)

_DECODER = json.JSONDecoder(object_pairs_hook=build_unique_dict)


def read_json_lines(path: Path, text: str) -> Table:
    name = str(path)
    # Not splitlines(): a JSON string may hold a Unicode line separator.
    lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    return build_record_table(
        name, ((f"{name}, line {number}", parse_json(line, path, number)) for number, line in lines)
    )


def read_json(path: Path, text: str) -> Table:
    if is_json_lines(text):
        return read_json_lines(path, text)
    document = parse_json(text, path)
    if _is_keyed_by_id(document):
        records = ((f"{path}, key {key!r:.60}", _add_id(key, row)) for key, row in document.items())
        return build_record_table(str(path), records)
    items = document
    if isinstance(document, dict):  # such as {"data": [...]}
        lists = [value for value in document.values() if isinstance(value, list) and value]
        object_lists = [value for value in lists if isinstance(value[0], dict)]
        is_one_question = "question" in document or not object_lists
        items = [document] if is_one_question else document.get("examples")
        items = items or (object_lists[0] if len(object_lists) == 1 else None)
    if not isinstance(items, list):
        raise InputError(
            f"{path}: expected one list of objects, each with a question and an answer"
        )
    numbered = enumerate(items, 1)
    table = build_record_table(
        str(path), ((f"{path}, item {number}", item) for number, item in numbered)
    )
    is_big_bench = isinstance(document, dict) and "examples" in document
    table.has_alternatives = is_big_bench and {"input", "target"} <= table.titles.keys()
    if isinstance(document, dict) and isinstance(document.get("task_prefix"), str):  # BIG-bench
        table.task = document["task_prefix"].strip() or None
    return table


def _is_keyed_by_id(document: Any) -> bool:
    """Return whether `document` maps ids to rows, as in TabMWP and PubMedQA."""
    if not isinstance(document, dict) or "question" in document:
        return False
    values = document.values()
    has_row_list = any(
        isinstance(value, list) and value and isinstance(value[0], dict) for value in values
    )
    return not has_row_list and 2 * sum(isinstance(value, dict) for value in values) > len(values)


def _add_id(key: str, row: Any) -> Any:
    has_no_id = isinstance(row, dict) and not ID_COLUMNS & set(map(normalize_column_name, row))
    return {"id": key} | row if has_no_id else row


def is_json_lines(text: str) -> bool:
    """Return whether the first line of `text` is a whole object, and another follows."""
    first, _, rest = text.lstrip().partition("\n")
    return first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip().startswith("{")


def list_json_files(directory: Path) -> list[Path]:
    """Return the JSON files at any depth of `directory`, sorted, without hidden ones."""
    files = sorted(
        file
        for file in directory.rglob("*.json")
        if not any(part.startswith(".") for part in file.relative_to(directory).parts)
    )
    if not files:
        raise InputError(f"{directory}: the directory holds no .json file")
    check_uncompressed_size(directory, sum(file.stat().st_size for file in files))
    return files


def read_directory(directory: Path) -> Table:
    """Read one question from each file in `directory`, with its relative path as id, as in MATH."""
    files = list_json_files(directory)

    def iterate_records() -> Iterator[tuple[str, Any]]:
        for file in files:
            record = parse_json(read_text(file, MAX_FILE_BYTES), file)
            name = file.relative_to(directory).with_suffix("").as_posix()
            yield str(file), {"id": name} | record if isinstance(record, dict) else record

    return build_record_table(str(directory), iterate_records())


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line}: not JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{path}, from line {first_line}: {NESTING_ERROR}") from None
    except ValueError as error:
        raise InputError(f"{path}, from line {first_line}: {error}") from None
