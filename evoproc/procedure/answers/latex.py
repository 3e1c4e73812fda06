"""The wrappers and groups of LaTeX that surround an answer."""

import re

_MAX_CHARS = 300
_WRAPPERS = re.compile(
    r"\$\$?([^$]*)\$\$?|\\\((.*)\\\)|\\\[(.*)\\\]|\\(?:text[a-z]{0,4}|math(?:rm|bf|it)|mbox)\{([^{}]*)\}"
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")


def extract_group(text: str) -> str | None:
    """Return `text` up to its first unmatched closing brace, or None if it has none."""
    depth = 1
    for index, char in enumerate(text):
        depth += (char == "{") - (char == "}")
        if not depth:
            return text[:index]
    return None


def strip_wrappers(text: str) -> str:
    r"""Return `text` without any enclosing `$...$` or `\text{...}`."""
    text = text.strip()
    while len(text) <= _MAX_CHARS and (match := _WRAPPERS.fullmatch(text)):
        text = "".join(part or "" for part in match.groups()).strip()
    return text


def expand_superscripts(text: str) -> str:
    """Return `text` with `10²` as `10^{2}`. Unicode normalization would make it `102`."""
    return re.sub("[⁰¹²³⁴-⁹⁻⁺]+", lambda match: f"^{{{match[0].translate(_SUPERSCRIPTS)}}}", text)
