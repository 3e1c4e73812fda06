"""Loading a procedure and its subprocedures, or an SOE config as a procedure."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.files import read_document
from evoproc.procedure.model import MAX_SUBPROCEDURE_DEPTH, Procedure, ProcedureLike
from evoproc.procedure.soe_format.config import SoeConfig, is_soe_config


def load_procedure(source: ProcedureLike, **soe_settings: Any) -> Procedure:
    """Load a procedure, or an SOE config.

    Args:
        source: The path of a JSON or YAML file, a dict of the same keys, or a `Procedure`.
        soe_settings: For an SOE config: its `workflow`, `signal`, `question_field`, `answer_field`
            or `max_calls`, to override the defaults.

    Returns:
        The procedure. Its keys and types are valid; `check` reports whether it can run.

    Example:
        procedure = evoproc.load_procedure("runs/mine/best.json")
    """
    procedure = _ProcedureLoader().load_source(source, Path(), depth=0)
    if not soe_settings:
        return procedure
    config = procedure.soe_config
    if not config:
        key = next(iter(soe_settings))
        raise InputError(f"`{key}` applies only to an SOE config, but the source is a procedure")
    updated = Procedure.from_soe_config(config.but(evoproc=config.evoproc.but(**soe_settings)))
    return procedure.but(steps=updated.steps)


class _ProcedureLoader:
    def __init__(self) -> None:
        self._files: dict[Path, Procedure] = {}  # several steps may refer to one file

    def load_source(self, source: Any, directory: Path, depth: int) -> Procedure:
        if isinstance(source, Procedure):
            return source
        if isinstance(source, Mapping):
            return self._parse_document(source, "the procedure", directory, depth)
        if not isinstance(source, str | Path):
            type_name = type(source).__name__
            raise InputError(f"expected a procedure as a dict or a file path, got {type_name}")
        path = directory / source
        if path not in self._files:
            document = read_document(path, bulk_key="demo_pool")
            self._files[path] = self._parse_document(document, path, path.parent, depth)
        return self._files[path]

    def _parse_document(
        self, document: Any, source: object, directory: Path, depth: int
    ) -> Procedure:
        if depth > MAX_SUBPROCEDURE_DEPTH:
            raise InputError(
                f"{source}: subprocedures are nested more than {MAX_SUBPROCEDURE_DEPTH} deep,"
                " or run themselves"
            )
        if is_soe_config(document):
            return Procedure.from_soe_config(SoeConfig.parse(document, source))
        steps = document.get("steps") if isinstance(document, Mapping) else None
        if isinstance(steps, list):
            document = {
                **document,
                "steps": [self._load_subprocedure(step, directory, depth) for step in steps],
            }
        return Procedure.parse(document, source)

    def _load_subprocedure(self, step: Any, directory: Path, depth: int) -> Any:
        if not isinstance(step, Mapping) or step.get("workflow") is None:
            return step
        return {**step, "workflow": self.load_source(step["workflow"], directory, depth + 1)}
