"""The modes of a step."""

from enum import StrEnum


class Mode(StrEnum):
    """How a step computes its outputs. `workflow/modes` implements each."""

    JSON = "json"
    PROSE = "prose"
    PROGRAM = "program"
    PYTHON = "python"
    CHOICE = "choice"
    NEIGHBORS = "neighbors"
    CONSTANT = "constant"
    FORMULA = "formula"
    VOTE = "vote"
    TOOL = "tool"
    AGENT = "agent"
    WORKFLOW = "workflow"
    SOE = "soe"


MODEL_MODES = frozenset({Mode.JSON, Mode.PROSE, Mode.PROGRAM, Mode.PYTHON, Mode.CHOICE, Mode.AGENT})
# The modes that can use a pool row that has an `answer` and no reply.
ANSWER_ROW_MODES = frozenset({Mode.JSON, Mode.PROSE, Mode.CHOICE, Mode.NEIGHBORS})
# The step key that each mode requires. No other mode accepts that key.
MODE_KEYS = {
    Mode.CONSTANT: "constant",
    Mode.FORMULA: "formula",
    Mode.TOOL: "tool",
    Mode.AGENT: "tools",
    Mode.WORKFLOW: "workflow",
    Mode.SOE: "soe",
}
