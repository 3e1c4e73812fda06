"""The handlers of each step mode. To add a mode, name it in `Mode` and list its handlers here."""

from evoproc.procedure.model import Mode
from evoproc.workflow.modes import choice, computed, json_reply, program, prose, python
from evoproc.workflow.modes.context import ModeHandlers

MODES: dict[Mode, ModeHandlers] = {
    Mode.JSON: ModeHandlers(ask=json_reply.ask_json),
    Mode.PROSE: ModeHandlers(ask=prose.ask_prose),
    Mode.PROGRAM: ModeHandlers(ask=program.request_programs, compute=program.evaluate_programs),
    Mode.PYTHON: ModeHandlers(ask=python.run_samples, compute=python.select_outputs),
    Mode.CHOICE: ModeHandlers(ask=choice.ask_choice),
    Mode.NEIGHBORS: ModeHandlers(compute=computed.compute_neighbor_vote),
    Mode.CONSTANT: ModeHandlers(compute=computed.compute_constant),
    Mode.FORMULA: ModeHandlers(compute=computed.compute_formula),
    Mode.VOTE: ModeHandlers(compute=computed.compute_vote),
    Mode.TOOL: ModeHandlers(compute=computed.call_tool),
    # The final call. SOE's agent node makes the others.
    Mode.AGENT: ModeHandlers(ask=json_reply.ask_json),
    # Runs after SOE's `child` node has run the subprocedure.
    Mode.WORKFLOW: ModeHandlers(compute=computed.collect_child_outputs),
    # Its handler is in `nodes/runtime.py`, since it starts a nested runtime.
    Mode.SOE: ModeHandlers(),
}
