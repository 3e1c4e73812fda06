"""The operators by name."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from enum import Enum, auto

from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion
from evoproc.procedure.model import Mode, Procedure
from evoproc.search.operators import (
    demos,
    instructions,
    nodes,
    parameterization,
    reflection,
    structure,
)
from evoproc.search.operators.context import Edit


class Capability(Enum):
    """What a search must have for an operator to be of use."""

    STEPS = auto()  # a start that is a procedure
    SOE_CONFIG = auto()  # a start that is one
    MODELS = auto()  # more than one
    TOOLS = auto()  # in the config
    FREE_STRUCTURE = auto()
    RETRIEVAL = auto()  # answers that are labels or text


@dataclass(frozen=True)
class Operator:
    edit: Edit
    weight: float  # its share of the calls beside the others', until gains are measured
    needs: tuple[Capability, ...] = (Capability.STEPS,)
    is_crossover: bool = False
    required_mode: Mode | None = None  # restricts it to an island's best, with a step of this mode

    def can_edit(self, procedure: Procedure) -> bool:
        return self.required_mode in (None, *(step.mode for step in procedure.steps))


BOOTSTRAP = "trace-demos"
_STRUCTURAL = (Capability.STEPS, Capability.FREE_STRUCTURE)
# Of two with one weight, the earlier is tried first.
OPERATORS = {
    "parameterize": Operator(parameterization.parameterize_demos, 1, required_mode=Mode.PYTHON),
    "reflect": Operator(reflection.rewrite_instruction, 1),
    "mode": Operator(instructions.change_mode, 1),
    BOOTSTRAP: Operator(demos.bootstrap_demos, 1),
    "new-demos": Operator(demos.replace_demos, 1),
    "approach": Operator(instructions.change_approach, 1),
    "retrieve": Operator(demos.retrieve_demos, 0.5, (Capability.STEPS, Capability.RETRIEVAL)),
    "rewrite": Operator(reflection.rewrite_procedure, 0.5, _STRUCTURAL),
    "insert": Operator(structure.insert_step, 0.5, _STRUCTURAL),
    "remove": Operator(structure.remove_step, 0.5, _STRUCTURAL),
    "splice": Operator(structure.splice_mate, 0.25, _STRUCTURAL, is_crossover=True),
    "model": Operator(instructions.change_model, 0.5, (Capability.STEPS, Capability.MODELS)),
    "agent": Operator(instructions.make_agent, 2, (Capability.STEPS, Capability.TOOLS)),
    "node-reflect": Operator(nodes.rewrite_instruction, 1, (Capability.SOE_CONFIG,)),
    "node-demos": Operator(nodes.bootstrap_demos, 1, (Capability.SOE_CONFIG,)),
    "node-model": Operator(nodes.change_model, 1, (Capability.SOE_CONFIG, Capability.MODELS)),
}


def register_operator(name: str, operator: Edit, weight: float = 1.0) -> None:
    """Add an edit to every later search in this process.

    Args:
        name: Its name in the results, and under `search > operators` in a config.
        operator: `operator(procedure, context)` returns a child, or None if it does not apply.
            See `EditContext`.
        weight: Its share of the calls at first. The built-in weights are from 0.25 to 2.

    Example:
        def be_brief(procedure, context):
            *earlier, last = procedure.steps
            return procedure.with_steps(*earlier, last.but(identity="Be brief."))

        evoproc.register_operator("be-brief", be_brief, weight=2)
    """
    OPERATORS[name] = Operator(operator, weight, needs=())


def resolve_weights(
    overrides: Mapping[str, float], capabilities: Set[Capability]
) -> dict[str, float]:
    """Return the weight of each operator whose needs are among `capabilities`."""
    for name in overrides:
        if name not in OPERATORS:
            hint = format_suggestion(name, OPERATORS)
            raise InputError(f"search > operators: unknown operator {name!r}; {hint}")
    weights = {
        name: overrides.get(name, operator.weight)
        for name, operator in OPERATORS.items()
        if capabilities >= set(operator.needs)
    }
    if not any(weights.values()):
        raise InputError("search > operators: every weight is 0")
    return {name: weight for name, weight in weights.items() if weight}
