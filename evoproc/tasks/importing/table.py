"""A user's data as rows, each with its location for error messages."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.tasks.example import normalize_column_name

MAX_FILE_BYTES = 512 * 2**20
MAX_ROWS = 2_000_000
MAX_QUESTION_CHARS = 500_000
HEADER_SEARCH_ROWS = 30

Row = tuple[str, dict[str, Any]]  # location, and cells by normalized column name
Line = tuple[str, Sequence[Any]]  # location, and cells in order
IsHeader = Callable[[list[str]], bool]


@dataclass
class Table:
    name: str
    rows: list[Row] = field(default_factory=list)
    titles: dict[str, str] = field(default_factory=dict)  # original name by normalized name
    has_semicolons: bool = False  # saved in a locale where 1,080 may be a decimal
    has_alternatives: bool = False  # its format defines a list of answers as alternatives
    task: str | None = None  # an instruction that the file gives for all its questions

    def add_row(self, location: str, cells: dict[str, Any]) -> None:
        if len(self.rows) == MAX_ROWS:
            raise InputError(f"{location}: more than the limit of {MAX_ROWS:,} rows")
        if not all(map(is_blank, cells.values())):
            self.rows.append((location, cells))

    def iterate_values(self, column: str) -> Iterator[Any]:
        """Yield the cells of `column` that are not blank."""
        cells = (row.get(column) for _, row in self.rows)
        return (cell for cell in cells if not is_blank(cell))


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def format_cell(value: Any) -> str:
    """Return `value` as stripped text, with 3.0 written as 3 and CRLF as LF."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).replace("\r\n", "\n").strip()


def build_record_table(name: str, records: Iterable[tuple[str, Any]]) -> Table:
    """Return the table `name` of `records`, which are pairs of a location and a mapping."""
    table = Table(name)
    for location, record in records:
        if not isinstance(record, dict | Mapping):
            raise InputError(
                f"{location}: expected an object with a question and an answer,"
                f" found {record!r:.60}"
            )
        cells = {
            normalize_column_name(column): _to_builtin(value) for column, value in record.items()
        }
        if len(cells) < len(record):
            raise InputError(
                f"{location}: two columns have the same name, apart from case or spacing"
            )
        if not cells.keys() <= table.titles.keys():
            table.titles |= {normalize_column_name(column): str(column) for column in record}
        table.add_row(location, cells)
    return table


def _to_builtin(value: Any) -> Any:
    """Convert any NumPy scalars and arrays in `value` to built-in types."""
    if isinstance(value, dict):
        return {key: _to_builtin(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
        return [_to_builtin(item) for item in value] if isinstance(value, list) else value
    return value


def build_table(name: str, header: Line, lines: Iterable[Line]) -> Table:
    header_location, header_cells = header
    names = [normalize_column_name(cell) for cell in header_cells]
    if repeated := [column for column, count in Counter(names).items() if column and count > 1]:
        raise InputError(f"{header_location}: two columns are named {repeated[0]!r}")
    titles = {
        column: format_cell(cell)
        for column, cell in zip(names, header_cells, strict=True)
        if column
    }
    table = Table(name, titles=titles)
    width = max((position for position, column in enumerate(names, 1) if column), default=0)
    max_title_length = 2 * max(map(len, titles.values()), default=0)

    def is_title(column: str, cell: Any) -> bool:
        return (
            isinstance(cell, str)
            and len(cell) <= max_title_length
            and normalize_column_name(cell) == column
        )

    for location, line in lines:
        if len(line) > width and not all(map(is_blank, line[width:])):
            raise InputError(
                f"{location}: more cells than the header has;"
                " put quotes around text with a separator"
            )
        cells = dict(zip(names, line, strict=False))
        cells.pop("", None)
        # Concatenated files repeat their header.
        if len(cells) < len(titles) or not all(map(is_title, cells, cells.values(), strict=True)):
            table.add_row(location, cells)
    return table


def find_table(name: str, lines: Iterator[Line], is_header: IsHeader) -> Table | None:
    """Return the table under the first header in `lines`, skipping title rows, or None."""
    for line in islice(lines, HEADER_SEARCH_ROWS):
        if is_header([normalize_column_name(cell) for cell in line[1]]):
            return build_table(name, line, lines)
    return None


def build_headerless_table(name: str, lines: Iterator[Line], is_expected: bool) -> Table | None:
    """Return `lines` with the columns 1, 2, 3..., or None if the first line may be a header.

    `is_expected` is true if the user selects columns by position.
    """
    first_line = next((line for line in lines if not all(map(is_blank, line[1]))), None)
    if first_line is None or len(first_line[1]) < 2:
        return None
    location, cells = first_line
    first_cell, last_cell = format_cell(cells[0]), format_cell(cells[-1])
    is_sentence = len(first_cell.split()) >= 3 or len(first_cell) >= 24 or first_cell[-1:] in "?？"
    is_answer = bool(re.fullmatch(r"[A-Z]|[-$]?[\d.,]+", last_cell)) or first_cell[-1:] in "?？"
    if not is_expected and not (first_cell and is_sentence and is_answer):
        return None
    return build_table(name, (location, range(1, len(cells) + 1)), chain([first_line], lines))


def build_header_error(path: Path, first_row: object) -> InputError:
    return InputError(
        f"{path}: found no header with a question and an answer column (it starts with"
        f" {first_row!r:.120}); call them `question` and `answer`, or give their names or"
        " positions under benchmark > columns"
    )


def check_uncompressed_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path}: it unpacks to over the limit of {MAX_FILE_BYTES // 2**20} MB")


@dataclass(frozen=True)
class Hints:
    """The settings with which a reader locates the table in a file."""

    is_header: IsHeader
    sheet: str | None = None
    by_position: bool = False  # the user selects columns by position
