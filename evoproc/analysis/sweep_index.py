"""The index of a sweep directory: its configs, and the variant names and state of each cell."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import pydantic

from evoproc.common.errors import InputError
from evoproc.common.files import write_json

INDEX_NAME = "sweep-index.json"


class CellEntry(pydantic.BaseModel):
    """A cell, which is a run directory inside the sweep directory."""

    config_digest: str | None = None  # of the last config under which it finished
    variants: dict[str, str] = {}  # the variant's name on each named axis
    has_failed: bool = False  # in the last command that tried it


class SweepIndex(pydantic.BaseModel):
    """`configs` are by digest and without hosts; `cells` are by directory name, in grid order."""

    configs: dict[str, dict[str, Any]] = {}
    cells: dict[str, CellEntry] = {}

    def save(self, sweep_directory: Path) -> None:
        write_json(sweep_directory / INDEX_NAME, self.model_dump(mode="json"))


def read_sweep_index(sweep_directory: Path) -> SweepIndex:
    """Return the index in `sweep_directory`, or an empty index if it has none."""
    path = sweep_directory / INDEX_NAME
    if not path.is_file():
        return SweepIndex()
    try:
        return SweepIndex.model_validate_json(path.read_bytes())
    except pydantic.ValidationError as error:
        raise InputError(f"{path} is not a sweep index: {error.errors()[0]['msg']}") from None


def list_failure_notes(sweep_directory: Path, included_names: Collection[str]) -> list[str]:
    """Return a note for each failed cell. `included_names` are the cells with results to show."""
    return [
        f"The cell {name} failed in its last command; its stored results are shown."
        if name in included_names
        else f"The cell {name} failed, and is left out."
        for name, entry in read_sweep_index(sweep_directory).cells.items()
        if entry.has_failed
    ]
