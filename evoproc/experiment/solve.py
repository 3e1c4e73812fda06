"""Running a procedure on questions that have no gold answer."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from evoproc.common.errors import InputError
from evoproc.common.lazy_imports import pandas
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.experiment.resolution import resolve_procedure
from evoproc.experiment.script_session import (
    ScriptSession,
    ScriptSettings,
    open_session,
    run_workflow,
)
from evoproc.models.async_bridge import run_cancellable
from evoproc.procedure.named_inputs import Problem
from evoproc.procedure.schemas import Schema, resolve_answer_schema
from evoproc.tasks.loading import load_benchmark
from evoproc.workflow.execution import Execution, Workflow
from evoproc.workflow.step_executor import StepExecutor
from evoproc.workflow.tools import Tools, get_all_tools, load_tools

AnswerSchema = str | Mapping[str, Any] | None


@dataclass(frozen=True)
class ProcedureRunner:
    """A compiled procedure with its models open. Many threads may use one."""

    workflow: Workflow
    answer_schema: Schema
    session: ScriptSession
    seed: int
    tools: Tools

    def run_questions(self, questions: Sequence[Problem]) -> list[Execution]:
        """Return the execution of each of `questions`, in order."""
        with self.session.open_models() as models:
            run = partial(run_workflow, self.workflow, StepExecutor(models, self.seed, self.tools))
            if len(questions) == 1:
                return [run(questions[0])]
            return map_in_parallel(run, questions, self.session.backends.concurrency or 1)


@contextlib.contextmanager
def open_runner(
    proc: Any,
    *,
    answer: AnswerSchema = None,
    train: Any = "wordmath",
    convention: Mapping[str, Any] | None = None,
    **model_settings: Any,
) -> Iterator[ProcedureRunner]:
    """Compile `proc` and open its models. The arguments are those of `solve`."""
    settings = ScriptSettings.from_keywords(model_settings)
    tools = get_all_tools(load_tools(settings.tools))
    load_demos = partial(load_benchmark, train, split="train")
    procedure = resolve_procedure(proc, load_demos, settings.seed, tools, convention=convention)
    schema = resolve_answer_schema(procedure, answer)
    workflow = Workflow(procedure, schema)
    with open_session(procedure, settings) as session:
        yield ProcedureRunner(workflow, schema, session, settings.seed, tools)


def solve(
    proc: Any,
    question: Problem,
    *,
    answer: AnswerSchema = None,
    train: Any = "wordmath",
    convention: Mapping[str, Any] | None = None,
    **model_settings: Any,
) -> Execution:
    """Run `proc` on `question`.

    Args:
        proc: A procedure or an SOE config, its file or dict, or the name of a baseline.
        question: Its text, or a dict of the procedure's named inputs.
        answer: The answer's schema or its name. By default the procedure's own, or else `gsm`.
        train: The benchmark or file that gives `few-shot` its demos.
        convention: For an SOE config, the options of `load_procedure`.
        model_settings: `model`, `hosts`, `seed` and a config's other model keys; `query_fn`; and
            `cache=False`, to neither read nor write the shared cache.

    Returns:
        The `.state`, the trace in `.steps`, and `.failure` if a step gave no usable output.

    Example:
        evoproc.solve("best.json", "What is 17 plus 25?", model="gemma3").state["final_answer"]
    """
    return _solve_questions(
        proc, [question], answer=answer, train=train, convention=convention, **model_settings
    )[0]


async def solve_async(proc: Any, question: Problem, **options: Any) -> Execution:
    """Run `solve` without blocking the event loop.

    After a cancellation no further model call, retry or step starts.

    Args:
        proc: A procedure or an SOE config, its file or dict, or the name of a baseline.
        question: Its text, or a dict of the procedure's named inputs.
        options: The keywords of `solve`. `query_fn` may be async.

    Returns:
        The `.state`, the trace in `.steps`, and `.failure` if a step gave no usable output.

    Example:
        execution = await evoproc.solve_async("best.json", "What is 17 plus 25?", model="gemma3")
    """
    return await run_cancellable(partial(solve, proc, question, **options))


def solve_many(
    proc: Any,
    questions: Sequence[Problem],
    *,
    answer: AnswerSchema = None,
    train: Any = "wordmath",
    convention: Mapping[str, Any] | None = None,
    **model_settings: Any,
) -> pandas.DataFrame:
    """Run `proc` on all of `questions` concurrently.

    Args:
        proc: A procedure or an SOE config, its file or dict, or the name of a baseline.
        questions: Texts, or dicts of the procedure's named inputs.
        answer: The answer's schema or its name. By default the procedure's own, or else `gsm`.
        train: The benchmark or file that gives `few-shot` its demos.
        convention: For an SOE config, the options of `load_procedure`.
        model_settings: As for `solve`.

    Returns:
        A row for each question, in order: its state, and its `error` if it has one.

    Example:
        evoproc.solve_many("best.json", ["What is 1 plus 2?", "What is 3 plus 4?"]).final_answer
    """
    if isinstance(questions, str | Mapping):
        raise InputError("solve_many takes a list of questions; for one, use solve")
    executions = _solve_questions(
        proc, list(questions), answer=answer, train=train, convention=convention, **model_settings
    )
    return pandas.DataFrame(
        execution.state | {"error": execution.failure and str(execution.failure)}
        for execution in executions
    )


def _solve_questions(proc: Any, questions: Sequence[Problem], **options: Any) -> list[Execution]:
    for index, question in enumerate(questions):
        if not (question.strip() if isinstance(question, str) else isinstance(question, Mapping)):
            raise InputError(
                f"question {index} must be a text or a dict of inputs, got {question!r:.60}"
            )
    with open_runner(proc, **options) as runner:
        return runner.run_questions(questions)
