"""ARC-AGI task files, each with the demonstration pairs and test pairs of one task."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import read_text
from evoproc.procedure.questions.grid_tasks import GridTask, is_digit_grid
from evoproc.tasks.benchmark import Example
from evoproc.tasks.importing.json_files import list_json_files, parse_json
from evoproc.tasks.importing.table import MAX_FILE_BYTES

_SPLIT_DIRECTORIES = {"train": "training", "test": "evaluation"}
_SNIFFED_BYTES = 2**16
_PAIR_LIST = re.compile(rb'"(?:train|test)"\s*:\s*\[\s*\{\s*"(?:in|out)put"\s*:\s*\[\s*\[')


def find_split_directories(source: Any) -> dict[str, Path]:
    """Return the directory of each split, if `source` has the layout of the ARC-AGI repositories.

    `source` is the repository or its `data` directory. For any other, the result is empty.
    """
    if not isinstance(source, str | Path):
        return {}
    for root in (Path(source), Path(source, "data")):
        paths = {split: root / name for split, name in _SPLIT_DIRECTORIES.items()}
        if directories := {split: path for split, path in paths.items() if is_arc_source(path)}:
            return directories
    return {}


def is_arc_source(source: Any) -> bool:
    """Return whether `source` is a task file, or a directory whose first JSON file is one."""
    if not isinstance(source, str | Path):
        return False
    path = Path(source)
    file = min(path.rglob("[!.]*.json"), default=path) if path.is_dir() else path
    if file.suffix.lower() != ".json" or not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(_PAIR_LIST.search(stream.read(_SNIFFED_BYTES)))


def read_arc_examples(path: Path) -> list[Example]:
    """Return one example for each test input under `path`. A task's examples form a group."""
    if not path.is_dir():
        return _read_task(path, path.stem)
    return [
        example
        for file in list_json_files(path)
        for example in _read_task(file, file.relative_to(path).with_suffix("").as_posix())
    ]


def _read_task(file: Path, task_id: str) -> list[Example]:
    document = parse_json(read_text(file, MAX_FILE_BYTES), file)
    demonstrations, tests = (_get_pairs(document, key, file) for key in ("train", "test"))
    return [
        Example(
            f"{task_id}:{index}" if len(tests) > 1 else task_id,
            GridTask(list(demonstrations), pair["input"]).to_question(),
            pair["output"],
            cluster=task_id,
        )
        for index, pair in enumerate(tests)
    ]


def _get_pairs(document: Any, key: str, file: Path) -> Sequence[Any]:
    pairs = document.get(key) if isinstance(document, dict) else None
    if not isinstance(pairs, list) or not pairs:
        raise InputError(f"{file}: expected one ARC task, with a non-empty list under {key!r}")
    for index, pair in enumerate(pairs):
        for side in ("input", "output"):
            if not isinstance(pair, dict) or side not in pair:
                raise InputError(f"{file}: {key}[{index}] has no {side!r} grid")
            if not is_digit_grid(pair[side]):
                raise InputError(
                    f"{file}: {key}[{index}].{side} is not a rectangular grid of integers 0 to 9"
                )
    return pairs
