"""Static checks of a procedure, each with a suggested fix.

`write_procedure` sends the texts of errors to the model, so they are part of its prompts.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from evoproc.common.errors import ProcedureError
from evoproc.common.files import format_suggestion
from evoproc.procedure.dataflow import (
    QUESTION_INDEX,
    find_live_steps,
    find_producers,
    list_condition_variables,
    list_read_variables,
)
from evoproc.procedure.expressions.arithmetic import ExpressionError, list_variables
from evoproc.procedure.loading import load_procedure
from evoproc.procedure.model import (
    ANSWER,
    FINAL,
    MODE_KEYS,
    PROBLEM,
    Mode,
    Procedure,
    ProcedureLike,
    Step,
)
from evoproc.procedure.nesting import INPUT_STEP_ID, build_subprocedure_body
from evoproc.procedure.retrieval.demo_pool import POOL_TOOL, DemoPool
from evoproc.procedure.soe_format.diagnostics import find_soe_issues

WARNING_CODES = frozenset(
    {"redefined-variable", "unused-output", "dead-step", "repeated-id", "unused-key"}
)
_RESTRICTING_MODES = frozenset({Mode.JSON, Mode.PROSE, Mode.CHOICE})
_RETRIEVING_MODES = _RESTRICTING_MODES | {Mode.PROGRAM, Mode.PYTHON, Mode.NEIGHBORS}

Issue = tuple[str, str, str]  # a diagnostic's `code`, `problem` and `mend`


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning.

    Attributes:
        step: The label of the step, such as "Step 2".
        code: The kind of issue, such as "unresolved-input".
        problem: A description of the issue.
        mend: The suggested fix.
    """

    step: str
    code: str
    problem: str
    mend: str

    @property
    def fatal(self) -> bool:
        return self.code not in WARNING_CODES

    def __str__(self) -> str:
        level = "error" if self.fatal else "warning"
        return f"{level}: {self.step}: {self.problem}; {self.mend} [{self.code}]"


def check(proc: ProcedureLike) -> list[Diagnostic]:
    """Return the errors and warnings of a procedure, without calling a model.

    Args:
        proc: A `Procedure`, the path of its file, or a dict.

    Returns:
        Diagnostics in step order. The procedure can run if none is `fatal`.

    Example:
        for diagnostic in evoproc.check("draft.json"):
            print(diagnostic)
    """
    procedure = load_procedure(proc)
    return _check_procedure(procedure, parent_pool=None, has_question=True)


def _check_procedure(
    procedure: Procedure, parent_pool: DemoPool | None, has_question: bool
) -> list[Diagnostic]:
    """`has_question` is false in a subprocedure whose `problem_text` is another text."""
    pool = procedure.demo_pool or parent_pool
    issues = [list(_find_step_issues(step)) for step in procedure.steps]
    for index, issue in (*_find_position_issues(procedure), *_find_dataflow_issues(procedure)):
        issues[index].append(issue)
    diagnostics = []
    for index, (step, producers) in enumerate(
        zip(procedure.steps, find_producers(procedure), strict=True)
    ):
        label, is_last = procedure.format_step_label(index), index == len(issues) - 1
        # In a subprocedure's body, the input step produces the question.
        origin = 0 if procedure.steps[0].id == INPUT_STEP_ID else QUESTION_INDEX
        reads_question = (
            has_question and PROBLEM in step.input_names and producers[PROBLEM] == [origin]
        )
        issues[index] += _find_retrieval_issues(step, pool, reads_question, is_last)
        diagnostics += [Diagnostic(label, *issue) for issue in issues[index]]
        if step.workflow:
            diagnostics += _check_subprocedure(step, label, is_last, pool, reads_question)
    return diagnostics


def _find_retrieval_issues(
    step: Step, pool: DemoPool | None, reads_question: bool, is_last: bool
) -> Iterator[Issue]:
    # Only the original question identifies the pool rows that hold its own gold answer.
    if (
        step.soe
        and POOL_TOOL in step.soe.tool_names
        and not (reads_question and len(step.inputs) == 1)
    ):
        problem = "its SOE config retrieves demos, but is not given the question alone"
        yield "retrieve-input", problem, f"make the original {PROBLEM!r} its only input"
    if not step.retrieve:
        if step.mode is Mode.NEIGHBORS:
            yield "mode-key", "the mode is neighbors but `retrieve` is missing", "add `retrieve`"
        return
    if step.mode not in _RETRIEVING_MODES:
        yield "mode-key", f"a step of mode {step.mode} cannot retrieve", "remove `retrieve`"
        return
    answers = is_last or step.outputs_an_answer
    if not reads_question:
        problem = "it retrieves, but does not read the original question"
        yield "retrieve-input", problem, f"add {PROBLEM!r} to its inputs, and do not overwrite it"
    if step.retrieve.restrict_labels and not (answers and step.mode in _RESTRICTING_MODES):
        problem = "`restrict_labels` needs a json, prose or choice step that outputs an answer"
        yield "mode-key", problem, "remove `restrict_labels`"
    if not pool:
        yield "no-demo-pool", "it retrieves, but there is no `demo_pool`", "add one beside `steps`"
    elif not pool.count_rows(row_filter := step.build_row_filter(answers)):
        problem = "no row of the `demo_pool` has a reply for it"
        yield "no-demo-pool", problem, f"give rows `replies: {{{row_filter.replies_key}: ...}}`"


def _check_subprocedure(
    step: Step, label: str, is_last: bool, pool: DemoPool | None, has_question: bool
) -> Iterator[Diagnostic]:
    body = build_subprocedure_body(step, is_last)
    input_label, output_label = (
        body.format_step_label(0),
        body.format_step_label(len(body.steps) - 1),
    )
    for diagnostic in _check_procedure(body, pool, has_question):
        if diagnostic.step == output_label and diagnostic.code == "unresolved-input":
            problem = diagnostic.problem.replace(
                "no earlier step produces the input",
                "no step of the subprocedure produces the output",
            )
            fix = "add it to the outputs of a step in `workflow`"
            yield Diagnostic(label, "unresolved-output", problem, fix)
        elif diagnostic.step not in (input_label, output_label):
            yield replace(diagnostic, step=f"{label} > {diagnostic.step}")


def _find_position_issues(procedure: Procedure) -> Iterator[tuple[int, Issue]]:
    """Yield the index and issue of each step that is invalid at its position."""
    first, last = procedure.steps[0], procedure.steps[-1]
    last_index = len(procedure.steps) - 1
    initial_names = [PROBLEM, *procedure.inputs]
    if not first.inputs or Counter(first.input_names) - Counter(initial_names):
        problem = f"the first step reads {first.input_names}"
        fix = (
            f"read one or more of {initial_names}"
            if procedure.inputs
            else f"make {PROBLEM!r} its only input"
        )
        yield 0, ("first-input", problem, fix)
    if FINAL not in last.output_names:
        yield (
            last_index,
            ("final-output", f"the last step lacks {FINAL!r}", f"name its output {FINAL!r}"),
        )
    if last.when:
        yield (
            last_index,
            ("final-when", "the last step may be skipped", "end with a vote, without `when`"),
        )
    ids = set()
    for index, step in enumerate(procedure.steps):
        if step.id is not None and step.id in ids:
            problem = "an earlier step has the same id"
            yield index, ("repeated-id", problem, "number the steps in order")
        ids.add(step.id)
        if index != last_index and not step.outputs:
            yield index, ("no-output", "it declares no output", "add one or remove the step")


def _find_dataflow_issues(procedure: Procedure) -> Iterator[tuple[int, Issue]]:
    """Yield the index and issue of each unresolved, redefined or unused variable or step."""
    flow, live = find_producers(procedure), find_live_steps(procedure)
    used = {
        (producer, name)
        for step_producers in flow
        for name, producers in step_producers.items()
        for producer in producers
    }
    last_index = len(procedure.steps) - 1
    defined_names = dict.fromkeys([PROBLEM, *procedure.inputs])
    for index, step in enumerate(procedure.steps):
        for name in list_read_variables(step):
            if not flow[index][name]:
                problem = f"no earlier step produces the input {name!r}"
                hint = format_suggestion(name, defined_names)
                fix = f"add it to an earlier step's output, or read another ({hint})"
                yield index, ("unresolved-input", problem, fix)
        for name in step.output_names:
            if name in defined_names and not (step.when or step.repeat):
                problem = f"it overwrites {name!r}"
                yield index, ("redefined-variable", problem, "give the output a new name")
            is_used = (
                (index, name) in used
                or (index, step.confidence_name) in used
                or name in list_condition_variables(step.until)
            )
            if index in live and index != last_index and not is_used:
                problem = f"no later step reads {name!r}"
                yield index, ("unused-output", problem, "remove it or read it")
        if index not in live:
            problem = "the answer does not depend on it"
            yield index, ("dead-step", problem, "remove it or read its output")
        defined_names |= dict.fromkeys(step.written_names)


def _find_step_issues(step: Step) -> Iterator[Issue]:
    """Yield the issues of `step` that do not depend on other steps."""
    if step.calls_model and step.mode is not Mode.CHOICE and not step.description.strip():
        yield "no-description", "it tells the model nothing", "add a `stepDescription`"
    if len(set(step.output_names)) < len(step.outputs):
        yield "repeated-output", "two outputs have one name", "rename one"
    for mode, key in MODE_KEYS.items():
        if step.mode is mode and not getattr(step, key):
            yield "mode-key", f"the mode is {mode} but `{key}` is missing", f"add `{key}`"
        if step.mode is not mode and getattr(step, key):
            yield "mode-key", f"it has `{key}` but its mode is {step.mode}", f"set `mode: {mode}`"
    if step.max_calls and step.mode is not Mode.AGENT:
        yield "unused-key", "`max_calls` applies only to an agent step", "remove `max_calls`"
    if step.soe:
        yield from find_soe_issues(step.soe)
    if (
        step.mode in ("formula", "vote", "choice", "neighbors", "constant")
        and len(step.outputs) > 1
    ):
        yield "one-output", f"a {step.mode} step gives one value", "keep one output"
    if step.mode == "vote" and not step.inputs:
        yield "no-voters", "the vote has no inputs", "list the answers to vote on"
    has_model_keys = any(
        (step.demos, step.identity, step.model, step.samples > 1, step.temperature)
    )
    if (has_model_keys or step.inputs_first) and not step.calls_model:
        problem = f"a {step.mode} step has no prompt of its own"
        yield "unused-key", problem, "remove demos, identity, model, sampling and inputs_first"
    if step.recompute and step.mode is not Mode.PROSE:
        yield "unused-key", "only a prose reply is recomputed", "remove `recompute`"
    if step.permutations > 1 and step.mode is not Mode.CHOICE:
        yield "unused-key", "only a choice step permutes options", "remove `permutations`"
    if step.mode is Mode.CHOICE and (step.samples > 1 or step.temperature):
        problem = "a choice step does not sample"
        yield "unused-key", problem, "use `permutations` in place of `samples` and `temperature`"
    if step.retries and step.mode is not Mode.PYTHON:
        yield "unused-key", "only a python step is retried", "remove `retries`"
    if step.samples > 1 and step.temperature == 0:
        yield "unused-key", "at temperature 0 all samples are the same", "raise `temperature`"
    yield from _find_expression_issues(step)


def _find_expression_issues(step: Step) -> Iterator[Issue]:
    expressions = {
        "formula": step.formula,
        "when": step.when,
        "accept": step.accept,
        "until": step.until,
    }
    for key, expression in expressions.items():
        try:
            names = list_variables(expression) if expression else ()
        except ExpressionError as error:
            yield "bad-expression", f"in `{key}`, {error}", "use numbers, variables and operators"
            continue
        for name in names:
            if key in ("accept", "until") and name not in (*step.written_names, ANSWER):
                yield "bad-expression", f"`{key}` uses {name!r}", "use only the step's outputs"
            if key == "formula" and name not in step.input_names:
                problem = f"the formula uses {name!r}"
                yield "undeclared-input", problem, "add it to the step's inputs"


def require_runnable(procedure: Procedure, ignore: tuple[str, ...] = ()) -> None:
    """Raise `ProcedureError` if `procedure` has an error whose code is not in `ignore`."""
    errors = [
        diagnostic
        for diagnostic in check(procedure)
        if diagnostic.fatal and diagnostic.code not in ignore
    ]
    if errors:
        details = "\n".join(f"  {error}" for error in errors)
        raise ProcedureError(f"the procedure cannot run:\n{details}")
