"""Reading CSV and other delimited text."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path

from evoproc.common.errors import InputError
from evoproc.tasks.example import normalize_column_name
from evoproc.tasks.importing.table import (
    HEADER_SEARCH_ROWS,
    MAX_QUESTION_CHARS,
    Hints,
    Line,
    Table,
    build_header_error,
    build_headerless_table,
    find_table,
)

_DELIMITERS = ",;\t|"


def read_delimited(path: Path, text: str, hints: Hints) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_QUESTION_CHARS))
    first_lines = text[:65536].split("\n")[:HEADER_SEARCH_ROWS]
    for delimiter in _DELIMITERS:
        first_rows = (
            [normalize_column_name(cell.strip(' "')) for cell in line.split(delimiter)]
            for line in first_lines
        )
        if hints.by_position or not any(map(hints.is_header, first_rows)):
            continue
        if table := find_table(str(path), _read_lines(path, text, delimiter), hints.is_header):
            table.has_semicolons = delimiter == ";"
            return table

    delimiter = _infer_delimiter(first_lines)
    table = build_headerless_table(str(path), _read_lines(path, text, delimiter), hints.by_position)
    if table is None:
        raise build_header_error(path, first_lines[0])
    table.has_semicolons = delimiter == ";"
    return table


def _infer_delimiter(first_lines: list[str]) -> str:
    """Return the delimiter of `first_lines`. A comma is the fallback, as questions contain them."""
    nonblank_lines = [line for line in first_lines[:-1] or first_lines if line.strip()]
    if nonblank_lines and "\t" in nonblank_lines[0]:
        return "\t"
    return next(
        (delimiter for delimiter in ";|" if all(delimiter in line for line in nonblank_lines)), ","
    )


def _read_lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    name, line_number = str(path), 1
    try:
        for cells in reader:
            yield f"{name}, line {line_number}", cells
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {line_number}: {error}; check the quotes in this row"
        ) from None
