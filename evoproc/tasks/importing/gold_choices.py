"""Parsing golds that identify options: by label, by text or by index."""

from collections.abc import Sequence
from typing import Any

from evoproc.common.errors import InputError
from evoproc.tasks.importing.entries import Entry
from evoproc.tasks.importing.options import Options
from evoproc.tasks.importing.table import format_cell

_ENCODINGS = ("label", "text", "index0", "index1")


def read_column(entries: Sequence[Entry], answer_is: str | None) -> list[Any]:
    """Return the option label of each gold in `entries`, or None where it matches no option."""

    def resolve_labels(encoding: str) -> list[Any]:
        return [_resolve_label(entry.gold, entry.options, encoding) for entry in entries]

    by_label = resolve_labels(answer_is or "label")
    if answer_is or None not in by_label:
        return by_label
    columns = {encoding: resolve_labels(encoding) for encoding in _ENCODINGS}
    complete = {encoding: labels for encoding, labels in columns.items() if None not in labels}
    interpretations = list(complete.values())
    if any(labels != interpretations[0] for labels in interpretations):
        raise InputError(
            f"{entries[0].location}: the answers can be read as {' or '.join(complete)};"
            " set benchmark > answer_is"
        )
    if interpretations:
        return interpretations[0]
    mixed = [label or text for label, text in zip(by_label, columns["text"], strict=True)]
    return min([mixed, *columns.values()], key=lambda labels: labels.count(None))


def _resolve_label(gold: Any, options: Options, encoding: str) -> Any:
    if isinstance(gold, list):
        labels = [_resolve_label(format_cell(item), options, encoding) for item in gold]
        return None if None in labels else labels
    gold_text = format_cell(gold).casefold()
    if encoding == "label":
        matches = [label for label in options if label.casefold() == gold_text.strip("().")]
    elif encoding == "text":
        matches = [label for label, text in options.items() if text.casefold() == gold_text]
    else:
        numbered = enumerate(options, start=int(encoding[-1]))
        matches = [label for index, label in numbered if str(index) == gold_text]
    return matches[0] if len(matches) == 1 else None
