"""The options that a multiple-choice question lists, and their rotation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_OPTION_PREFIX = re.compile(r"^[ \t]*\(?(\w{1,2})[.)][ \t]+", re.MULTILINE)


@dataclass(frozen=True)
class OptionList:
    """The options of `question`: each one's label, and the span of its text."""

    question: str
    labels: tuple[str, ...]
    spans: tuple[tuple[int, int], ...]

    def rotate_options(self, shift: int) -> str:
        """Return the question with the text of option `i + shift` under the label of option `i`."""
        texts = rotate_items([self.question[start:end] for start, end in self.spans], shift)
        parts, position = [], 0
        for (start, end), text in zip(self.spans, texts, strict=True):
            parts += [self.question[position:start], text]
            position = end
        return "".join(parts) + self.question[position:]


def rotate_items(items: Sequence[str], shift: int) -> tuple[str, ...]:
    return (*items[shift:], *items[:shift])


def parse_options(question: str, labels: Sequence[str]) -> OptionList | None:
    """Return the last list in `question` of lines such as `A. text`, `A) text` or `(A) text`.

    The list has at least the first two of `labels`, in order. Numeric labels must all be there,
    since a text to be rated 1 to 5 may have a numbered list. None if there is no such list.
    """
    options: list[re.Match[str]] = []
    current: list[re.Match[str]] = []
    for prefix in _OPTION_PREFIX.finditer(question):
        if prefix[1] == labels[0]:
            current = [prefix]
        elif 0 < len(current) < len(labels) and prefix[1] == labels[len(current)]:
            current.append(prefix)
            options = current
    if not options or (labels[0].isdigit() and len(options) < len(labels)):
        return None
    starts = [prefix.end() for prefix in options]
    limits = [*(prefix.start() for prefix in options[1:]), len(question)]
    texts = [question[start:limit].rstrip() for start, limit in zip(starts, limits, strict=True)]
    if not any("\n" in text for text in texts[:-1]):  # further lines are not part of the list
        texts[-1] = texts[-1].partition("\n")[0]
    spans = tuple((start, start + len(text)) for start, text in zip(starts, texts, strict=True))
    return OptionList(question, tuple(labels[: len(options)]), spans)
