"""GEPA, evolving a system prompt for the baseline that is best on validation."""

import itertools
from functools import partial
from types import SimpleNamespace

import gepa

import evoproc
from evoproc.common.seeds import derive_seed
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.procedure.schemas import as_text
from evoproc.tasks.baselines import build_baseline
from evoproc.tasks.solutions import ANNOTATION
from evoproc.workflow.execution import Workflow
from evoproc.workflow.step_executor import StepExecutor
from experiments.suite.scoring import RANDOM_SEED, TokenMeter, Variant

_STARTS = ("direct", "cot", "few-shot")
# Among GEPA's best settings with noisy scores in benchmarks/reflection.py.
_VALIDATION_COUNT = 16
_MINIBATCH_SIZE = 8
_MAX_ITERATIONS = 100  # an iteration whose calls are all repeats uses none of the budget
_PROPOSER_TEMPERATURE = 0.7


def search_gepa(context):
    """Return the better of GEPA's result and its start, with every variant's accuracy."""
    benchmark = context.benchmark
    starts = {
        name: build_baseline(name, benchmark, RANDOM_SEED).but(task=benchmark.task)
        for name in _STARTS
    }
    pilot = context.select_variant([_make_variant(*item, benchmark) for item in starts.items()])
    meter = TokenMeter(context.model)
    evolved = _evolve_prompt(starts[pilot.variant.name], context, meter)
    finalists = [pilot.variant, _make_variant(f"{pilot.variant.name}-evolved", evolved, benchmark)]
    final = context.select_variant([v._replace(search_tokens=meter.tokens) for v in finalists])
    return final._replace(accuracies=pilot.accuracies | final.accuracies)


def _make_variant(name, procedure, benchmark):
    return Variant(name, lambda *arguments: _run_procedure(procedure, benchmark, *arguments)[0])


def _run_procedure(procedure, benchmark, example, model):
    """Return the prediction of `procedure` on `example`, and the text of its first reply."""
    schema, meter = benchmark.get_answer_schema(example.labels), TokenMeter(model)
    run = Workflow(procedure, schema).run(
        example.question, StepExecutor({None: meter}, RANDOM_SEED)
    )
    prediction = None if run.failure else benchmark.extract_prediction(run.state, schema)
    return prediction, next(iter(meter.replies.values())).text


class _Adapter:
    """GEPA's interface to a one-step procedure whose system prompt is the candidate."""

    propose_new_texts = None  # selects GEPA's own reflection

    def __init__(self, start, context, model):
        self._start, self._context, self._model = start, context, model
        self.seed_candidate = {"system": start.steps[0].description}

    def build_procedure(self, candidate):
        if candidate == self.seed_candidate:  # the prompt of the start already has this text
            return self._start
        return self._start.with_steps(self._start.steps[0].but(identity=candidate["system"]))

    def evaluate(self, batch, candidate, capture_traces=False):
        trace_example = partial(self._trace_example, self.build_procedure(candidate))
        results = map_in_parallel(trace_example, batch, self._context.concurrency)
        traces, scores = map(list, zip(*results, strict=True))
        return gepa.EvaluationBatch(traces, scores, traces if capture_traces else None)

    def _trace_example(self, procedure, example):
        prediction, reply = _run_procedure(procedure, self._context.benchmark, example, self._model)
        is_correct = self._context.is_correct(prediction, example)
        solution = ANNOTATION.sub("", example.solution or "")
        correction = f"Wrong. The answer is {as_text(example.target)}. {solution}".strip()
        feedback = "Correct." if is_correct else correction
        trace = {"Inputs": example.question, "Generated Outputs": reply, "Feedback": feedback}
        return trace, float(is_correct)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {"system": eval_batch.trajectories}


def _evolve_prompt(start, context, meter):
    adapter, proposal_indices = _Adapter(start, context, meter), itertools.count()

    def propose_prompt(prompt):
        seed = derive_seed(next(proposal_indices))
        request = evoproc.Request((("user", prompt),), None, _PROPOSER_TEMPERATURE, seed)
        return meter.complete(request).text

    def should_stop(state):
        """GEPA calls this between iterations, so it may exceed the budget by one iteration."""
        return meter.tokens >= context.token_budget or state.i >= _MAX_ITERATIONS

    result = gepa.optimize(
        adapter.seed_candidate,
        trainset=list(context.benchmark.train),
        valset=list(context.benchmark.validation[:_VALIDATION_COUNT]),
        adapter=adapter,
        reflection_lm=propose_prompt,
        reflection_minibatch_size=_MINIBATCH_SIZE,
        stop_callbacks=should_stop,
        cache_evaluation=False,  # it would serve training scores as validation scores
        logger=SimpleNamespace(log=lambda message: None),
    )
    return adapter.build_procedure(result.best_candidate)
