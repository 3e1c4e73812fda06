"""Readers for the formats of ASDiv and LogiQA."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from evoproc.common.errors import InputError
from evoproc.tasks.importing.table import Table, build_record_table

_LOGIQA_PREFIX = re.compile(r"\s*[a-d]\n.+\n.+\n\s*A\W")
_LOGIQA_LINE_COUNT = 7  # the answer, the passage, the question and four options


def read_xml(path: Path, text: str) -> Table:
    """Read one element for each question, whose children and attributes are the columns."""
    if "<!ENTITY" in text:
        raise InputError(f"{path}: XML that declares entities is not read")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not XML ({error})") from None
    questions = [element for element in root.iter() if len(element) and not any(map(len, element))]
    records = (
        (f"{path}, item {number}", element.attrib | {child.tag: child.text for child in element})
        for number, element in enumerate(questions, 1)
    )
    return build_record_table(str(path), records)


def is_logiqa(text: str) -> bool:
    return bool(_LOGIQA_PREFIX.match(text[:65536]))


def read_logiqa(path: Path, text: str) -> Table:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]

    def iterate_records() -> Iterator[tuple[str, dict[str, Any]]]:
        for start in range(0, len(lines), _LOGIQA_LINE_COUNT):
            location = f"{path}, line {lines[start][0]}"
            group = [line.strip() for _, line in lines[start : start + _LOGIQA_LINE_COUNT]]
            if len(group) < _LOGIQA_LINE_COUNT or group[0] not in list("abcd"):
                raise InputError(
                    f"{location}: expected an answer, a passage, a question and 4 options"
                )
            answer, passage, question, *options = group
            # Its labels are written "A.", "A " or "A?", and are sometimes missing.
            texts = [
                re.sub(rf"^{label}[ .?,:)]\s*", "", option)
                for label, option in zip("ABCD", options, strict=True)
            ]
            yield (
                location,
                {"passage": passage, "question": question, "options": texts, "answer": answer},
            )

    return build_record_table(str(path), iterate_records())
