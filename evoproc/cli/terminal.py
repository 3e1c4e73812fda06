"""Text that is safe to show on a terminal."""

import re

import click

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` with its control characters escaped, so that a terminal only displays them."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def print_text(text: str) -> None:
    """Print `text` to stdout with its control characters escaped."""
    click.echo(escape_control_characters(text))
