"""Extraction of a grid of integers from a reply or from a program's output."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from evoproc.procedure.extraction.statements import split_at_cues, trim_reply

Grid = list[list[int]]

_MAX_CONTEXT_CHARS = 80
_SPACE = r"\s{0,80}+"
_CELL = r"""['"]?-?\d{1,18}+['"]?"""
_ROW = rf"[\[(]{_SPACE}(?:{_CELL},?{_SPACE}){{1,100}}+[\])]"
_BARE_ROW = r"(?:\d{1,100}+[ \t,]{0,4}+){1,100}+"
_INDENT = r"[ \t]{0,16}+"
_GRID = re.compile(
    # JSON, Python's lists and tuples, and NumPy's arrays
    rf"(?P<nested>[\[(]{_SPACE}(?:{_ROW}{_SPACE},?{_SPACE}){{1,100}}+[\])])"
    r"|\\begin\{(?:[pb]?matrix|array)\}(?:\{[clr|]{1,100}\})?(?P<latex>[-\d\s&\\]{1,8000}+)end"
    rf"|(?P<listed>(?:^{_INDENT}(?=\[){_ROW},?{_INDENT}(?:\n|\Z))++)"
    rf"|(?P<bare>(?:^{_INDENT}{_BARE_ROW}(?:\n|\Z))++"
    rf"(?:{_INDENT}{_BARE_ROW}[.*`]{{1,3}}$)?|\A{_BARE_ROW}[.*`]{{1,3}}$)",
    re.MULTILINE,
)
_INPUT_WORD = re.compile(r"\b(?:input|original)\b", re.IGNORECASE)
_OUTPUT_WORD = re.compile(
    r"\b(?:output|answer|result\w*|becomes|gets?|gives|yields|produces|transformed)\b",
    re.IGNORECASE,
)


class _Mention(NamedTuple):
    grid: Grid
    is_input: bool  # the words before it call it the input


def read_grid(text: str, question: str = "") -> Grid | None:
    """Return the grid after the last cue such as "Answer:"; without one, the last grid of `text`.

    A grid that `text` calls the input is never the answer. Without a cue, a copy of the last grid
    of `question` is the answer only if `text` has no other.
    """
    text = trim_reply(text)
    for section in split_at_cues(text):
        for mention in _find_grids(section):
            if not mention.is_input:
                return mention.grid
    grids = [mention.grid for mention in _find_grids(text) if not mention.is_input]
    if len(grids) > 1:
        test_input = [mention.grid for mention in _find_grids(question)][-1:]
        grids = [grid for grid in grids if grid not in test_input] or grids
    return grids[-1] if grids else None


def _find_grids(text: str) -> Iterator[_Mention]:
    previous_end = 0
    for match in _GRID.finditer(text):
        context = text[max(previous_end, match.start() - _MAX_CONTEXT_CHARS) : match.start()]
        clause = re.split(r"[.!?]\s|\n", context.rstrip("`\n ").removesuffix("```json"))[-1]
        is_input = bool(_INPUT_WORD.search(clause)) and not _OUTPUT_WORD.search(clause)
        yield _Mention(_parse_rows(match), is_input)
        previous_end = match.end()


def _parse_rows(match: re.Match[str]) -> Grid:
    if match["bare"]:
        lines = [re.findall(r"\d+", line) for line in match["bare"].splitlines()]
        has_separators = any(len(cells) > 1 for cells in lines)
        rows = lines if has_separators else [list(cells[0]) for cells in lines]
    else:
        texts = match["latex"].split("\\\\") if match["latex"] else re.findall(_ROW, match[0])
        rows = [re.findall(r"-?\d{1,18}", row) for row in texts]
    return [[int(cell) for cell in row] for row in rows if row]
