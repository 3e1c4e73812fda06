"""Column widths that fit a table on a page, for any unit of width."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

# A word, or an interval such as "[+1.4, +13.5]*", which is never broken across lines.
TOKEN = re.compile(r"\[[-+\d.]+, [-+\d.]+\]\*?|\S+")


@dataclass(frozen=True)
class Page:
    width: float
    gap: float  # between columns
    max_token_width: float  # a wider token may be broken anywhere
    measure: Callable[[str], float]


def fit_columns(table: Sequence[Sequence[str]], page: Page) -> list[dict[int, float]]:
    """Return blocks of columns of `table` that each fit `page`, as widths by column index.

    Cells wrap first. If that is not enough there are several blocks, each with the first column.
    """
    columns = list(zip(*table, strict=True))
    full_widths = [max(map(page.measure, column)) for column in columns]
    min_widths = [
        min(full_width, _compute_min_width(column, page))
        for column, full_width in zip(columns, full_widths, strict=True)
    ]
    blocks = [[0]]
    for index in range(1, len(columns)):
        used_width = sum(min_widths[other] + page.gap for other in blocks[-1])
        if used_width + min_widths[index] > page.width:
            blocks.append([0])
        blocks[-1].append(index)

    layouts = []
    for block in blocks:
        widths = {index: min_widths[index] for index in block}
        spare_width = page.width - sum(widths.values()) - page.gap * (len(block) - 1)
        # The row labels may take all the spare width. The other columns share the rest equally.
        others = sorted(block[1:], key=lambda index: full_widths[index] - widths[index])
        for position, index in enumerate([0, *others]):
            share = spare_width // (len(block) - position) if index else spare_width
            added_width = min(share, full_widths[index] - widths[index])
            widths[index] = min(full_widths[index], widths[index] + share)
            spare_width -= added_width
        layouts.append(widths)
    return layouts


def _compute_min_width(column: Sequence[str], page: Page) -> float:
    """Return the width of the widest token, or more if the longest cell would be very tall."""
    tokens = [token for cell in column for token in TOKEN.findall(cell)]
    token_width = max(map(page.measure, tokens), default=0)
    return min(page.max_token_width, max(token_width, max(map(page.measure, column)) // 3))
