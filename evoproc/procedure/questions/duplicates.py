"""Detection of duplicate questions."""

import re
import unicodedata

_OPTION_LABEL = re.compile(r"^[a-z0-9]\. ", re.MULTILINE)
_PARENTHESIZED_LABEL = re.compile(r"^\(?[a-z0-9]\) ", re.MULTILINE)
# A period or comma before a digit is part of a number.
_PUNCTUATION = re.compile(r"""[?!;:'"’“”]|[.,](?!\d)""")


def normalize_question(question: str) -> str:
    """Return `question` without differences in case, spacing, or the order and labels of options.

    ARC repeats questions with their options or demonstrations shuffled.
    """
    text = unicodedata.normalize("NFC", question).casefold()
    if "\n" not in text:
        return " ".join(text.split())
    lines = (" ".join(line.split()) for line in _OPTION_LABEL.sub("", text).split("\n"))
    return "\n".join(sorted(filter(None, lines)))


def compute_duplicate_key(question: str) -> str:
    """Return a key that ignores what `normalize_question` does, and sentence punctuation too."""
    text = _PARENTHESIZED_LABEL.sub("", normalize_question(question))
    lines = (" ".join(line.split()) for line in _PUNCTUATION.sub("", text).split("\n"))
    return "\n".join(sorted(lines))
