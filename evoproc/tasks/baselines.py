"""The baseline prompts and classifiers with which an evolved procedure is compared."""

from collections import Counter
from collections.abc import Callable, Sequence

from evoproc.common.errors import InputError
from evoproc.common.seeds import derive_rng
from evoproc.procedure.model import FINAL, PROBLEM, Demo, Mode, Procedure, Step, Variable
from evoproc.procedure.prompts import get_labels
from evoproc.procedure.questions.duplicates import normalize_question
from evoproc.procedure.schemas import as_text, get_graded_schema
from evoproc.tasks.benchmark import Benchmark, Example
from evoproc.tasks.demo_pools import build_demo_pool
from evoproc.tasks.program_synthesis import PROGRAM_SYNTHESIS, build_program_synthesis
from evoproc.tasks.solutions import build_demo, get_gold_answer

PROMPT_BASELINES = ("direct", "cot", "few-shot", "self-consistency")
CLASSIFIER_BASELINES = ("nearest-neighbor", "majority-class")
BASELINES = (*PROMPT_BASELINES, *CLASSIFIER_BASELINES, PROGRAM_SYNTHESIS)
NEIGHBOR_VOTE_COUNT = 32
FEW_SHOT_DEMO_COUNT = 4
CONSISTENCY_SAMPLE_COUNT = 5
COT_INSTRUCTION = "Solve the problem step by step."
DIRECT_INSTRUCTION = "Answer the question."


def build_answer_step(description: str, **options: object) -> Step:
    """Return a step from the question to the answer, with `description` and the keys `options`."""
    inputs, outputs = (Variable(name=PROBLEM),), (Variable(name=FINAL),)
    return Step(id=1, description=description, inputs=inputs, outputs=outputs).but(**options)


def build_direct() -> Procedure:
    return Procedure(name="direct", steps=(build_answer_step(DIRECT_INSTRUCTION),))


def build_cot() -> Procedure:
    return Procedure(name="cot", steps=(build_answer_step(COT_INSTRUCTION, mode=Mode.PROSE),))


def build_few_shot_step(demos: Sequence[Demo]) -> Step:
    """Return a prose step with `demos`. It asks for reasoning only if they contain some."""
    has_reasoning = any(not demo.reply.startswith("Answer:") for demo in demos)
    return build_answer_step(
        COT_INSTRUCTION if has_reasoning else DIRECT_INSTRUCTION,
        mode=Mode.PROSE,
        demos=tuple(demos),
    )


def select_demo_examples(examples: Sequence[Example]) -> list[Example]:
    """Return the shortest two thirds of the `examples` with a worked solution, or else a gold."""
    labeled = [example for example in examples if example.target is not None]
    eligible = [example for example in labeled if example.solution] or labeled
    eligible.sort(key=lambda example: len(example.question) + len(example.solution or ""))
    return eligible[: max(FEW_SHOT_DEMO_COUNT, len(eligible) * 2 // 3)]


def list_unscored_examples(benchmark: Benchmark, scored: Sequence[Example]) -> list[Example]:
    """Return the train examples with a gold that are not in `scored`, or else validation's."""
    scored_keys = {normalize_question(example.question) for example in scored}
    for split in (benchmark.train, benchmark.validation) if benchmark.has_golds else ():
        unscored = [
            example
            for example in split
            if not scored_keys or normalize_question(example.question) not in scored_keys
        ]
        if unscored:
            return unscored
    return []


def build_few_shot(benchmark: Benchmark, seed: int, scored: Sequence[Example] = ()) -> Procedure:
    """Return the baseline whose demos are training examples, drawn by `seed`, outside `scored`."""
    pool = select_demo_examples(list_unscored_examples(benchmark, scored))
    if not pool:
        raise InputError(
            "few-shot takes its demos from training questions that are not scored and have golds;"
            " give --train FILE"
        )
    chosen = derive_rng(seed, "few-shot").sample(pool, min(FEW_SHOT_DEMO_COUNT, len(pool)))
    demos = [build_demo(example, Mode.PROSE, benchmark.get_answer_schema()) for example in chosen]
    return Procedure(
        name="few-shot", steps=(build_few_shot_step([demo for demo in demos if demo]),)
    )


def build_consistency_base(
    benchmark: Benchmark, seed: int, scored: Sequence[Example] = ()
) -> Procedure:
    """Return what self-consistency samples: `few-shot`, or `cot` if there are no demos."""
    return (
        build_few_shot(benchmark, seed, scored)
        if list_unscored_examples(benchmark, scored)
        else build_cot()
    )


def build_self_consistency(base: Procedure, samples: int = CONSISTENCY_SAMPLE_COUNT) -> Procedure:
    return Procedure(name="self-consistency", steps=(base.steps[0].but(samples=samples),))


def build_choice_step(description: str = "", **options: object) -> Step:
    """Return a `choice` step from the question to the answer, with further step keys `options`."""
    return build_answer_step(description, mode=Mode.CHOICE, **options)


def build_neighbors_step(count: int = NEIGHBOR_VOTE_COUNT) -> Step:
    """Return a zero-call step in which the `count` nearest rows of the demo pool vote."""
    return build_answer_step("", mode=Mode.NEIGHBORS, retrieve={"count": count})


def build_nearest_neighbor(benchmark: Benchmark) -> Procedure:
    """Return the baseline that answers as the nearest train or validation example does."""
    steps, pool = (build_neighbors_step(1),), build_demo_pool(benchmark)
    return Procedure(name="nearest-neighbor", steps=steps, demo_pool=pool, answer=benchmark.answer)


def build_majority_class(benchmark: Benchmark, scored: Sequence[Example] = ()) -> Procedure:
    """Return the baseline that gives the most frequent training answer outside `scored`."""
    counts = Counter(
        as_text(get_gold_answer(example)) for example in list_unscored_examples(benchmark, scored)
    )
    if not counts:
        raise InputError(
            "majority-class needs training examples that are not scored; give --train FILE"
        )
    ((answer, _),) = counts.most_common(1)
    step = build_answer_step("", mode=Mode.CONSTANT, constant=answer)
    return Procedure(name="majority-class", steps=(step,), answer=benchmark.answer)


def is_classification(benchmark: Benchmark) -> bool:
    """Return whether all questions of `benchmark` share one set of labels, or are yes or no."""
    labels = get_labels(get_graded_schema(benchmark.get_answer_schema()))
    has_options = any(example.labels for example in (*benchmark.train[:1], *benchmark.test[:1]))
    return bool(labels) and not has_options


def select_baselines(benchmark: Benchmark) -> tuple[str, ...]:
    """Return the names of the baselines that apply to `benchmark`."""
    has_demos = bool(benchmark.train) and benchmark.has_golds
    names = [name for name in PROMPT_BASELINES if name != "few-shot" or has_demos]
    if has_demos and is_classification(benchmark):
        names += CLASSIFIER_BASELINES
    if benchmark.has_grid_tasks:
        names.append(PROGRAM_SYNTHESIS)
    return tuple(names)


def build_baseline(
    name: str, benchmark: Benchmark, seed: int, scored: Sequence[Example] = ()
) -> Procedure:
    """Return the baseline `name` for `benchmark`. None of its demos is in `scored`."""
    builders: dict[str, Callable[[], Procedure]] = {
        "direct": build_direct,
        "cot": build_cot,
        "few-shot": lambda: build_few_shot(benchmark, seed, scored),
        "self-consistency": lambda: build_self_consistency(
            build_consistency_base(benchmark, seed, scored)
        ),
        "nearest-neighbor": lambda: build_nearest_neighbor(benchmark),
        "majority-class": lambda: build_majority_class(benchmark, scored),
        PROGRAM_SYNTHESIS: build_program_synthesis,
    }
    if name == PROGRAM_SYNTHESIS and not benchmark.has_grid_tasks:
        raise InputError(
            f"{name} needs tasks with demonstration pairs of grids; {benchmark.name} has none"
        )
    return builders[name]()
