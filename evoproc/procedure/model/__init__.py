"""The procedure file format. Its fields enter `Procedure.hash`, so none may be renamed."""

from evoproc.procedure.model.modes import MODE_KEYS, Mode
from evoproc.procedure.model.procedure import (
    MAX_SAMPLES,
    MAX_STEPS,
    MAX_SUBPROCEDURE_DEPTH,
    SAMPLING_TEMPERATURE,
    Procedure,
    ProcedureLike,
    Step,
)
from evoproc.procedure.model.step_options import Demo, Retrieve
from evoproc.procedure.model.variables import ANSWER, FINAL, PROBLEM, Variable

__all__ = [
    "ANSWER",
    "FINAL",
    "MAX_SAMPLES",
    "MAX_STEPS",
    "MAX_SUBPROCEDURE_DEPTH",
    "MODE_KEYS",
    "PROBLEM",
    "SAMPLING_TEMPERATURE",
    "Demo",
    "Mode",
    "Procedure",
    "ProcedureLike",
    "Retrieve",
    "Step",
    "Variable",
]
