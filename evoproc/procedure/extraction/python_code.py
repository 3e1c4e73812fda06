"""Extracting the Python source from a reply."""

import re
import textwrap

_FENCED_BLOCK = re.compile(r"^ *```(\w*) *\r?\n(.*?)(?:^ *```|\Z)", re.DOTALL | re.MULTILINE)


def extract_python_code(reply: str) -> str:
    """Return the blocks of `reply` marked as Python, or else its first block, or else all of it."""
    blocks = _FENCED_BLOCK.findall(reply)
    marked = [code for language, code in blocks if language.lower() in ("python", "py", "python3")]
    unmarked = [code for _, code in blocks[:1]]
    return "\n".join(map(textwrap.dedent, marked or unmarked or [reply]))
