"""Extraction of a typed answer from free text, in time linear in its length.

Each `read_*` function returns None if the text states no unambiguous answer.
"""

from evoproc.procedure.extraction.choices import read_boolean, read_choice
from evoproc.procedure.extraction.grids import read_grid
from evoproc.procedure.extraction.numbers import find_numbers, read_number
from evoproc.procedure.extraction.statements import read_text_answer, strip_thinking
from evoproc.procedure.extraction.structures import read_json, read_stated_json

__all__ = [
    "find_numbers",
    "read_boolean",
    "read_choice",
    "read_grid",
    "read_json",
    "read_number",
    "read_stated_json",
    "read_text_answer",
    "strip_thinking",
]
