"""Reading Excel workbooks."""

import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion
from evoproc.tasks.importing.table import (
    Hints,
    Line,
    Table,
    build_header_error,
    build_headerless_table,
    check_uncompressed_size,
    find_table,
)


def read_workbook(path: Path, hints: Hints) -> Table:
    sheets = _load_sheets(path, hints.sheet)
    sheet_tables = {
        sheet.title: find_table(str(path), _read_lines(path, sheet), hints.is_header)
        for sheet in sheets
    }
    if not any(sheet_tables.values()):
        sheet_tables = {
            sheet.title: build_headerless_table(
                str(path), _read_lines(path, sheet), hints.by_position
            )
            for sheet in sheets
        }
    tables = {title: table for title, table in sheet_tables.items() if table}
    if len(tables) > 1:
        raise InputError(
            f"{path}: the sheets {list(tables)} all hold questions; set benchmark > sheet"
        )
    if not tables:
        raise build_header_error(path, next(sheets[0].values, ()))
    return tables.popitem()[1]


def _load_sheets(path: Path, sheet_name: str | None) -> list[Any]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            check_uncompressed_size(path, sum(member.file_size for member in archive.infolist()))
        workbook = openpyxl.load_workbook(
            io.BytesIO(path.read_bytes()), read_only=True, data_only=True
        )
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path}: not an Excel workbook ({error})") from None
    if sheet_name is not None and sheet_name not in workbook.sheetnames:
        hint = format_suggestion(sheet_name, workbook.sheetnames)
        raise InputError(f"{path}: no sheet named {sheet_name!r}; {hint}")
    return [sheet for sheet in workbook.worksheets if sheet_name in (None, sheet.title)]


def _read_lines(path: Path, sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # some writers state a size that is too small
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield (
            f"{path}, sheet {sheet.title}, row {number}",
            [_get_displayed_value(cell) for cell in row],
        )


def _get_displayed_value(cell: Any) -> Any:
    """Return the value of `cell`, formatted if that matters: 007 is stored as 7, 35% as 0.35."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    if type(cell.value) in (int, float) and cell.number_format.endswith("%"):
        return f"{cell.value * 100:.12g}%"
    return cell.value
