"""DSPy's optimizers on its general modules, and `expert-dspy`."""

import itertools
import statistics
import sys
from dataclasses import dataclass
from functools import partial

from evoproc.common.seeds import derive_rng
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.procedure.schemas import get_graded_schema
from evoproc.tasks.baselines import FEW_SHOT_DEMO_COUNT, select_demo_examples
from evoproc.tasks.solutions import ANNOTATION
from evoproc.workflow.modes.python_output import read_output
from evoproc.workflow.values import read_value
from experiments.suite.dspy_engine import dspy, use_model
from experiments.suite.dspy_modules import (
    NearestFewShot,
    ProgramOfThought,
    build_retriever,
    build_signature,
)
from experiments.suite.scoring import SELECTION_EXAMPLE_COUNT, PeerContext, TokenMeter, Variant

_ADAPTERS = {"chat": dspy.ChatAdapter, "xml": dspy.XMLAdapter, "json": dspy.JSONAdapter}
_MIN_VALIDATION_COUNT = 16
_TARGET_CANDIDATE_COUNT = 8  # the validation set grows if the budget pays for more evaluations
# Bootstrapping stops at its last success, so this bounds its cost when the teacher always fails.
_BOOTSTRAP_EXAMPLE_COUNT = 32
_CLASSIFIER_DEMO_COUNT = 16
_MAX_BOOTSTRAP_CANDIDATES = 32
_MIPRO_CANDIDATE_COUNT = 4  # of instructions, and of demo sets
_MAX_MIPRO_TRIALS = 24


def search_dspy(context):
    """Return the result of MIPROv2 or of the bootstrap search, whichever validates better."""
    signature = build_signature(context.benchmark)
    students = {
        "predict": dspy.Predict(signature),
        "cot": dspy.ChainOfThought(signature, rationale_field_type=str),
    }
    demo_count = _CLASSIFIER_DEMO_COUNT if context.benchmark.labels else FEW_SHOT_DEMO_COUNT
    trainset = _sample_trainset(context.benchmark, -2)
    few_shot = {
        name: dspy.LabeledFewShot(demo_count).compile(student, trainset=trainset)
        for name, student in students.items()
    }
    name, adapter, accuracies = _run_pilot(context, few_shot)
    search = _Search.from_program(context, few_shot[name], name, adapter, demo_count)
    optimizers = [search.run_bootstrap, search.run_mipro]
    final = context.select_variant(map_in_parallel(lambda run: run(), optimizers, len(optimizers)))
    return final._replace(accuracies=accuracies | final.accuracies)


def build_expert_variants(context, module_name):
    """Return the variants of `module_name`, and the accuracies of its adapters on validation."""
    if module_name == "retrieval":
        return _build_retrieval_variants(context)
    program = ProgramOfThought()
    _, adapter, accuracies = _run_pilot(context, {module_name: program})
    search = _Search.from_program(context, program, module_name, adapter, labeled_demo_count=0)
    return [search.run_bootstrap()], accuracies


def _build_retrieval_variants(context):
    benchmark = context.benchmark
    examples = (*benchmark.train, *benchmark.validation[SELECTION_EXAMPLE_COUNT:])
    retrieve_demos = build_retriever([_to_dspy_example(example) for example in examples])

    def predict_nearest_label(example, model):
        return retrieve_demos(question=example.question)[0].answer

    program = NearestFewShot(benchmark, retrieve_demos)
    _, adapter, accuracies = _run_pilot(context, {"retrieval": program})
    variants = [_make_variant(f"retrieval {adapter}", program, adapter, benchmark)]
    if benchmark.labels:
        variants.append(Variant("retrieval alone", predict_nearest_label))
    return variants, accuracies


def _run_pilot(context, programs):
    """Return the name in `programs` and the adapter that are best together, and all accuracies."""
    pairs = {f"{a} {b} pilot": (a, b) for a, b in itertools.product(programs, _ADAPTERS)}
    variants = [
        _make_variant(label, programs[name], adapter, context.benchmark)
        for label, (name, adapter) in pairs.items()
    ]
    pilot = context.select_variant(variants, _MIN_VALIDATION_COUNT)
    return *pairs[pilot.variant.name], pilot.accuracies


def _make_variant(name, program, adapter, benchmark, search_tokens=0):
    return Variant(name, partial(_predict_answer, program, adapter, benchmark), search_tokens)


def _predict_answer(program, adapter, benchmark, example, model):
    with use_model(model, _ADAPTERS[adapter]()):
        try:
            return _read_prediction(program(question=example.question), example, benchmark)
        except dspy.AdapterParseError:
            return None


def _read_prediction(result, example, benchmark):
    """Extract the answer from a module's `result` with the readers that our procedures use."""
    schema = get_graded_schema(benchmark.get_answer_schema(example.labels))
    if "source" in result:
        return read_output(result.output, schema, example.question, result.source)
    return read_value(f"Answer: {result.answer}", schema, example.question)


def _to_dspy_example(example):
    fields = {"question": example.question, "answer": str(example.target)}
    if example.solution:
        fields["reasoning"] = ANNOTATION.sub("", example.solution)
    return dspy.Example(**fields).with_inputs("question")


def _sample_trainset(benchmark, seed):
    pool = select_demo_examples(benchmark.train) if benchmark.train[0].solution else benchmark.train
    sample = derive_rng("dspy", seed).sample(pool, min(_BOOTSTRAP_EXAMPLE_COUNT, len(pool)))
    return [_to_dspy_example(example) for example in sample]


@dataclass(frozen=True)
class _Search:
    """DSPy's optimizers within a token budget, which they may exceed by one candidate."""

    context: PeerContext
    start: dspy.Module
    name: str
    adapter: str
    labeled_demo_count: int
    validation_count: int
    evaluation_tokens: float  # of `start` on `validation_count` examples

    @classmethod
    def from_program(cls, context, start, name, adapter, labeled_demo_count):
        variant = _make_variant(name, start, adapter, context.benchmark)
        rows = context.score_variant(variant, context.benchmark.validation[:_MIN_VALIDATION_COUNT])
        tokens = statistics.fmean(row["prompt_tokens"] + row["completion_tokens"] for row in rows)
        affordable = int(context.token_budget / tokens / _TARGET_CANDIDATE_COUNT)
        count = min(max(affordable, _MIN_VALIDATION_COUNT), SELECTION_EXAMPLE_COUNT)
        return cls(context, start, name, adapter, labeled_demo_count, count, count * tokens)

    def run_bootstrap(self):
        """Run BootstrapFewShotWithRandomSearch one candidate at a time, with `start` as teacher."""
        meter, options, valset = TokenMeter(self.context.model), self._build_options(), self._valset
        optimizer = dspy.BootstrapFewShotWithRandomSearch(
            num_candidate_programs=_MAX_BOOTSTRAP_CANDIDATES, **options
        )
        with use_model(meter, _ADAPTERS[self.adapter]()):
            evaluate = dspy.Evaluate(
                devset=valset,
                **{key: options[key] for key in ("metric", "num_threads", "max_errors")},
            )
            best_program, best_score = self.start, evaluate(self.start).score
            # DSPy's seed -3 is the program without demos.
            for seed in (-3, *range(_MAX_BOOTSTRAP_CANDIDATES)):
                if meter.tokens >= self.context.token_budget or best_score == 100:
                    break
                program = optimizer.compile(
                    self.start.reset_copy(),
                    teacher=self.start,
                    trainset=_sample_trainset(self.context.benchmark, seed),
                    valset=valset,
                    restrict=[seed],
                )
                if (score := program.candidate_programs[0]["score"]) > best_score:
                    best_program, best_score = program, score
        return self._to_variant("bootstrap", best_program, meter)

    def run_mipro(self):
        """Run MIPROv2 with more trials each time. Earlier trials replay at no cost."""
        meter, trial_count = TokenMeter(self.context.model), 1
        while True:
            with use_model(meter, _ADAPTERS[self.adapter]()):
                optimizer = dspy.MIPROv2(
                    auto=None,
                    num_candidates=_MIPRO_CANDIDATE_COUNT,
                    init_temperature=0.7,
                    **self._build_options(),
                )
                program = optimizer.compile(
                    self.start,
                    trainset=_sample_trainset(self.context.benchmark, -2),
                    valset=self._valset,
                    num_trials=trial_count,
                    minibatch=False,
                    program_aware_proposer=False,  # two long calls for each proposal
                )
            remaining_tokens = self.context.token_budget - meter.tokens
            if remaining_tokens <= 0 or trial_count >= _MAX_MIPRO_TRIALS:
                return self._to_variant("mipro", program, meter)
            affordable = max(1, int(remaining_tokens / self.evaluation_tokens))
            trial_count = min(_MAX_MIPRO_TRIALS, trial_count + affordable)

    @property
    def _valset(self):
        examples = self.context.benchmark.validation[: self.validation_count]
        return [_to_dspy_example(example) for example in examples]

    def _build_options(self):
        benchmark = self.context.benchmark
        examples = {e.question: e for e in (*benchmark.train, *benchmark.validation)}

        def grade_result(gold, result, trace=None):
            if trace and len(trace) > 1:  # the failed first attempt would become a demo
                return False
            example = examples[gold.question]
            return self.context.is_correct(_read_prediction(result, example, benchmark), example)

        return {
            "metric": grade_result,
            "num_threads": self.context.concurrency,
            "max_errors": sys.maxsize,  # a reply that DSPy cannot parse is only a wrong answer
            "max_bootstrapped_demos": FEW_SHOT_DEMO_COUNT,
            "max_labeled_demos": self.labeled_demo_count,
        }

    def _to_variant(self, optimizer_name, program, meter):
        name = f"{self.name} {self.adapter} {optimizer_name}"
        return _make_variant(name, program, self.adapter, self.context.benchmark, meter.tokens)
