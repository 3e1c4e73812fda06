"""Reading a `Table` from a file, a DataFrame or a list of dicts."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import check_file, read_text
from evoproc.tasks.importing import json_files, published
from evoproc.tasks.importing.delimited import read_delimited
from evoproc.tasks.importing.table import (
    MAX_FILE_BYTES,
    Hints,
    Table,
    build_record_table,
    build_table,
    check_uncompressed_size,
)
from evoproc.tasks.importing.workbook import read_workbook


def read_table(source: Any, hints: Hints) -> Table:
    if isinstance(source, str | Path):
        table = _read_path(Path(source), hints)
    elif hasattr(source, "to_dict") and hasattr(source, "notna"):
        table = _read_frame(source)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        table = build_record_table(
            "list", ((f"the list, item {index}", record) for index, record in enumerate(source))
        )
    else:
        type_name = type(source).__name__
        raise InputError(f"data is a file, a DataFrame or a list of dicts, not {type_name}")
    if not table.rows:
        raise InputError(f"{table.name}: there are no questions in it")
    return table


def _read_frame(frame: Any) -> Table:
    rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    lines = ((f"the DataFrame, row {number}", row) for number, row in enumerate(rows))
    raw_table = build_table("DataFrame", ("the DataFrame", list(frame.columns)), lines)
    table = build_record_table("DataFrame", raw_table.rows)  # converts NumPy types
    table.titles = raw_table.titles
    return table


def _read_path(path: Path, hints: Hints) -> Table:
    if path.is_dir():
        return json_files.read_directory(path)
    check_file(path, MAX_FILE_BYTES)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return read_workbook(path, hints)
    if suffix in (".parquet", ".arrow"):
        numbered = enumerate(_read_arrow_rows(path), 1)
        return build_record_table(
            str(path), ((f"{path}, row {number}", row) for number, row in numbered)
        )
    if suffix not in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".xml"):
        raise InputError(
            f"{path}: unknown file type; save it as .csv, .tsv, .jsonl, .json, .parquet or .xlsx"
        )
    return read_text_table(path, read_text(path, MAX_FILE_BYTES), hints)


def read_text_table(path: Path, text: str, hints: Hints) -> Table:
    suffix = path.suffix.lower()
    if suffix == ".json":
        return json_files.read_json(path, text)
    if suffix == ".xml":
        return published.read_xml(path, text)
    if suffix in (".jsonl", ".ndjson") or (suffix == ".txt" and text.startswith("{")):
        return json_files.read_json_lines(path, text)
    if suffix == ".txt" and published.is_logiqa(text):
        return published.read_logiqa(path, text)
    return read_delimited(path, text, hints)


def _read_arrow_rows(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        if path.suffix.lower() == ".arrow":
            batches = pyarrow.ipc.open_stream(path)
        else:
            batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
        byte_count = 0
        for batch in batches:
            byte_count += batch.nbytes
            check_uncompressed_size(path, byte_count)
            yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise InputError(f"{path}: {error}") from None
