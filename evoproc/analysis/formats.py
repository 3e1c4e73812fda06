"""A table as plain text, Markdown, LaTeX or CSV. Every format escapes its cells."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells, set_cell_size

from evoproc.analysis.table_layout import TOKEN, Page, fit_columns

Table = Sequence[Sequence[str]]  # the first row is the header

TEXT_WIDTH = 120
_TEXT_PAGE = Page(width=TEXT_WIDTH, gap=2, max_token_width=40, measure=cell_len)

_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)
# Upper bounds, in points, for Computer Modern Roman at 8 pt: `\footnotesize` in a 10 pt article.
_LATEX_CHAR_WIDTHS = {
    char: width
    for chars, width in [
        (".,:;[]il!'", 2.4),
        (" -fj", 2.9),
        ("()rstI_", 3.4),
        ("0123456789acegoz*/$", 4.3),
        ("bdhknpquvxy", 4.8),
        ("ABCDEFGHJKLNOPQRSTUVXYZw+=<>", 6.7),
        ("m%#", 7.1),
    ]
    for char in chars
}
_LATEX_MAX_CHAR_WIDTH = 8.8
_LATEX_LINE_WIDTH = 345  # points, in a 10 pt article
_LATEX_MAX_LINES = 48  # a `tabular` cannot span pages
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def format_text_table(table: Table) -> str:
    """Return `table` in aligned columns, wrapped to `TEXT_WIDTH`."""
    blocks = []
    for widths in fit_columns(table, _TEXT_PAGE):
        lines = []
        for row in table:
            cells = [_wrap_cell(row[index], int(width)) for index, width in widths.items()]
            for parts in zip_longest(*cells, fillvalue=""):
                padded = map(set_cell_size, parts, map(int, widths.values()), strict=True)
                lines.append("  ".join(padded).rstrip())
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _wrap_cell(text: str, width: int) -> list[str]:
    if cell_len(text) <= width and "\n" not in text:
        return [text]
    lines: list[str] = []
    for token in TOKEN.findall(text):
        if lines and cell_len(f"{lines[-1]} {token}") <= width:
            lines[-1] += f" {token}"
        else:
            lines += chop_cells(token, width)
    return lines


def wrap_paragraph(text: str) -> str:
    """Return `text` wrapped to `TEXT_WIDTH`."""
    return textwrap.fill(text, TEXT_WIDTH, break_on_hyphens=False)


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown's special characters escaped."""
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))


def format_markdown_table(table: Table) -> str:
    """Return `table` as a Markdown pipe table."""
    header, *rows = ([escape_markdown(cell) for cell in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX's special characters escaped."""
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def format_latex_paragraph(text: str) -> str:
    """Return `text` as a ragged-right LaTeX paragraph."""
    return rf"{{\footnotesize\raggedright {_escape_with_breaks(text)}\par}}"


def format_latex_table(table: Table) -> str:
    """Return `table` as `tabular`s that fit an article's page and need no package."""
    blocks = []
    for widths in fit_columns(table, _LATEX_PAGE):
        header, *rows = ([row[index] for index in widths] for row in table)
        chunks: list[list[list[str]]] = [[]]
        line_count = 0
        for row in rows:
            row_height = max(map(_count_latex_lines, row, widths.values(), strict=True))
            if chunks[-1] and line_count + row_height > _LATEX_MAX_LINES:
                chunks.append([])
                line_count = 0
            chunks[-1].append(row)
            line_count += row_height
        blocks += [_format_tabular([header, *chunk], list(widths.values())) for chunk in chunks]
    return "\n\n".join(blocks)


def _format_tabular(table: Table, widths: Sequence[float]) -> str:
    """A column is `l` if all its cells fit on one line, and otherwise a paragraph column."""
    is_wrapped = [
        max(map(_measure_latex, column)) > width
        for column, width in zip(zip(*table, strict=True), widths, strict=True)
    ]
    columns = "".join(
        rf"p{{{width / _LATEX_LINE_WIDTH:.3f}\linewidth}}" if wraps else "l"
        for width, wraps in zip(widths, is_wrapped, strict=True)
    )

    def format_cell(text: str, wraps: bool) -> str:
        return rf"\raggedright {_escape_with_breaks(text)}" if wraps else escape_latex(text)

    header, *rows = (
        " & ".join(map(format_cell, row, is_wrapped, strict=True)) + r" \tabularnewline"
        for row in table
    )
    return "\n".join(
        [
            r"{\footnotesize\setlength{\tabcolsep}{3pt}\noindent",
            rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}\par}\medskip",
        ]
    )


def _escape_with_breaks(text: str) -> str:
    """Escape `text`, keep each interval on one line, and allow breaks inside long words."""
    return " ".join(
        r"\allowbreak{}".join(map(escape_latex, token))
        if _measure_latex(token) > _LATEX_PAGE.max_token_width
        else escape_latex(token).replace(" ", "~")
        for token in TOKEN.findall(text)
    )


def _measure_latex(text: str) -> float:
    return sum(_LATEX_CHAR_WIDTHS.get(char, _LATEX_MAX_CHAR_WIDTH) for char in text)


def _count_latex_lines(text: str, width: float) -> int:
    """Return an estimate that allows a third of each wrapped line to stay empty."""
    text_width = _measure_latex(text)
    return 1 if text_width <= width else 1 + int(1.5 * text_width / width)


_LATEX_PAGE = Page(width=_LATEX_LINE_WIDTH - 2, gap=6, max_token_width=80, measure=_measure_latex)


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV in which no cell is a spreadsheet formula."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(_escape_formula, row) for row in rows)
    return output.getvalue().removesuffix("\n")


def _escape_formula(cell: object) -> object:
    if not isinstance(cell, str) or _PLAIN_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}" if re.match(r"\s*[=+@-]|[\t\r]", cell) else cell


# For each style, the functions that format a table and a paragraph.
STYLES: dict[str, tuple[Callable[[Table], str], Callable[[str], str]]] = {
    "table": (format_text_table, wrap_paragraph),
    "markdown": (format_markdown_table, escape_markdown),
    "latex": (format_latex_table, format_latex_paragraph),
}
