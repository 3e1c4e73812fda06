"""`evoproc write` and `evoproc perturb`: generating procedures and questions."""

import re
from pathlib import Path
from typing import Any

from evoproc.analysis.stored_run import build_data_frame
from evoproc.common.errors import InputError
from evoproc.common.files import write_jsonl
from evoproc.common.lazy_imports import pandas
from evoproc.common.seeds import derive_rng
from evoproc.experiment.resolution import limit_examples
from evoproc.experiment.script_session import ScriptSettings, open_session
from evoproc.models.base import Request
from evoproc.procedure.model import Mode, Procedure
from evoproc.search.per_problem.evolution import derive_program
from evoproc.search.per_problem.synthesis import (
    MAX_ATTEMPTS,
    build_few_shot_workflows,
    synthesize_from_description,
)
from evoproc.tasks import perturbation
from evoproc.tasks.baselines import build_cot
from evoproc.tasks.loading import load_benchmark
from evoproc.tasks.quantities import find_all_quantities
from evoproc.workflow.step_executor import StepExecutor


def write_procedure(task: str, **model_settings: Any) -> Procedure:
    """Return a runnable procedure for `task`, written by the model.

    Args:
        task: A description of the task, or one word problem. A question with two or more numbers
            is first tried as a program, which a small model writes better.
        model_settings: As for `solve`.

    Example:
        evoproc.write_procedure("Name the mood of a poem.", model="gemma3").save("mood.yaml")
    """
    if not task.strip():
        raise InputError("describe the task, or give a question")
    settings = ScriptSettings.from_keywords(model_settings)
    with open_session(build_cot(), settings) as session, session.open_models() as models:
        model, executor = models[None], StepExecutor(models, settings.seed)
        if "?" in task and len(find_all_quantities(task)) > 1:
            for writer in build_few_shot_workflows(
                Mode.PROGRAM, MAX_ATTEMPTS, derive_rng(settings.seed, "writers")
            ):
                if derived := derive_program(writer, executor, task):
                    return derived.procedure.but(name=task)
        procedure = synthesize_from_description(
            task, lambda turns, schema: model.complete(Request(turns, schema, seed=settings.seed))
        )
        return procedure.but(name=task)


def perturb(
    benchmark: Any,
    out: str | Path | None = None,
    *,
    split: str = "test",
    variants: int = 1,
    limit: int | None = None,
    seed: int = 0,
) -> pandas.DataFrame:
    """Return problems of `benchmark` with new numbers. No model is called.

    The answers are computed from the `<<a*b=c>>` notes of worked solutions. A problem whose notes
    are ambiguous is skipped.

    Args:
        benchmark: Anything that `load_benchmark` takes.
        out: A .jsonl file to write. Only an earlier file of variants is overwritten.
        split: The problems to vary.
        variants: The maximum number for each problem.
        limit: The number of problems to vary, from the start of `split`.
        seed: The seed of the new numbers.

    Returns:
        Rows of `id`, `source_id`, `question` and `answer`.

    Example:
        evoproc.perturb("gsm8k", "variants.jsonl", limit=100)
    """
    if out is not None:
        _require_replaceable(Path(out), benchmark)
    loaded = load_benchmark(benchmark, split=split)
    variant_examples = perturbation.generate_variants(
        limit_examples(loaded.get_split(split), limit), variants, seed
    )
    rows = [
        {
            "id": example.id,
            "source_id": example.cluster,
            "question": example.question,
            "answer": example.target,
        }
        for example in variant_examples
    ]
    if out is not None:
        write_jsonl(Path(out), rows)
    return build_data_frame(rows)


def _require_replaceable(out: Path, benchmark: Any) -> None:
    is_source_file = (
        isinstance(benchmark, str | Path) and out.resolve() == Path(benchmark).resolve()
    )
    if out.suffix.lower() != ".jsonl" or is_source_file:
        raise InputError(f"{out}: write the variants to a .jsonl file of their own")
    if out.exists():
        with out.open("rb") as file:
            if not re.match(rb'{"id": "[^"]*-v1", "source_id": ', file.read(1000)):
                raise InputError(f"{out} exists and holds something else; give another --out")
