"""The search beside GEPA on simulated tasks that reflection can solve. It needs no model.

    python -m benchmarks.reflection              # 3 steps and 8 rules, with and without noise
    python -m benchmarks.reflection --family     # 2 to 5 steps, 4 to 20 rules, both proposers

Each question is of one of `rule_count` kinds. Step 2 of the start procedure is right if its prompt
holds that kind's rule, and the start holds a quarter of the rules. A one-step solver gets 35%
whatever it is told, and demos do nothing. The scorer's feedback on a miss is the missing rule. The
able proposer blames step 2 and writes every rule that its prompt shows; the useless one, none.
With noise, a prompt is right 80% of the time with the rule and 10% without it, and 40% of the
proposals lose half of their rules.

Both systems are charged for distinct calls, the proposer's included. GEPA always edits step 2, and
each of its cells is the best mean of six settings.
"""

import argparse
import itertools
import json
import re
from dataclasses import dataclass
from statistics import fmean
from types import SimpleNamespace

import evoproc
from benchmarks.harness import use_empty_cache
from evoproc.common.seeds import derive_rng, derive_seed
from evoproc.workflow.execution import Workflow
from evoproc.workflow.step_executor import StepExecutor

TRAIN_COUNT, TEST_COUNT = 200, 80
GEPA_SETTINGS = list(itertools.product((8, 16, 32), (3, 8)))  # validation and minibatch sizes
SCHEMA = evoproc.get_schema("gsm")
CASE = re.compile(r"Case (\d+) is of kind (\d+)")
RULE = re.compile(r"For any case of kind (\d+), look up")
STAGE = re.compile(r"^stage_(\d+): (.*)", re.MULTILINE)


def format_rule(kind):
    return f"For any case of kind {kind}, look up its code in table {kind} and report that code."


def score_answer(prediction, gold):
    return (1, None) if prediction == gold else (0, format_rule(int(gold) % 100))


@dataclass(frozen=True)
class Task:
    step_count: int = 3
    rule_count: int = 8
    has_noise: bool = False
    is_proposer_able: bool = True

    def __str__(self):
        noise = "noise" if self.has_noise else "no noise"
        proposer = "able" if self.is_proposer_able else "useless"
        return f"{self.step_count} steps, {self.rule_count} rules, {noise}, {proposer} proposer"

    def make_splits(self, seed):
        rng = derive_rng("kinds", seed)
        kinds = [rng.randrange(self.rule_count) for _ in range(TRAIN_COUNT + TEST_COUNT)]
        rows = [
            {"question": f"Case {n} is of kind {kind}. What is its code?", "answer": 100 * n + kind}
            for n, kind in enumerate(kinds, 1)
        ]
        return {"train": rows[:TRAIN_COUNT], "test": rows[TRAIN_COUNT:]}

    def make_start(self):
        rules = " ".join(map(format_rule, range(self.rule_count // 4)))
        descriptions = ["Take notes.", f"Find the code. {rules}"]
        descriptions += ["Copy the code."] * (self.step_count - 2)
        steps = [
            {
                "stepDescription": description,
                "inputs": ["problem_text", *[f"stage_{index}"] * (index > 0)],
                "output": [f"stage_{index + 1}"],
            }
            for index, description in enumerate(descriptions)
        ]
        steps[-1]["output"] = ["final_answer"]
        return evoproc.load_procedure({"name": "start", "steps": steps})


class Simulator:
    """The solver and the proposer of one task. `requests` holds the distinct ones."""

    def __init__(self, task, seed):
        self.task, self.seed = task, seed
        self.requests = set()

    def complete(self, request):
        key = (request.messages, request.seed if request.temperature else None)
        self.requests.add(key)
        rng, prompt = derive_rng(self.seed, key), request.messages[-1][1]
        fields = request.schema["properties"] if request.schema else {}
        if "instruction" in fields:
            text = json.dumps({"step": "2", "instruction": self.propose_instruction(prompt, rng)})
        elif "steps" in fields:
            procedure = with_instruction(
                self.task.make_start(), self.propose_instruction(prompt, rng)
            )
            text = json.dumps({"steps": procedure.to_dict()["steps"]})
        else:
            code = self.answer_question(prompt, rng)
            # As with a real model, another prompt gives other words, and later steps a new call.
            working = f"Attempt {rng.randrange(10**6)} gives {code}"
            values = {
                name: code if field["type"] == "number" else working
                for name, field in fields.items()
                if name != "confidence"
            }
            is_program = "name = expression" in prompt or "Python program" in prompt
            text = f"answer = {code}" if is_program else f"Answer: {code}"
            text = json.dumps(values) if fields else text
        return evoproc.Completion(text, len(str(request.messages)) // 4, len(text) // 4)

    def answer_question(self, prompt, rng):
        stages = {int(number): value for number, value in STAGE.findall(prompt)}
        if max(stages, default=0) >= 2:
            return int((re.findall(r"\d+", stages[max(stages)]) or [0])[-1])
        number, kind = map(int, (CASE.findall(prompt) or [(0, 0)])[-1])
        accuracy = 0.35
        if stages:
            without_rule, with_rule = (0.1, 0.8) if self.task.has_noise else (0, 1)
            accuracy = with_rule if format_rule(kind) in prompt else without_rule
        return 100 * number + (kind if rng.random() < accuracy else rng.randrange(50, 60))

    def propose_instruction(self, prompt, rng):
        kinds = sorted({int(kind) for kind in RULE.findall(prompt)})
        if not self.task.is_proposer_able:
            return f"Find the code in manner {rng.randrange(10**6)}."
        if self.task.has_noise and rng.random() < 0.4:
            kinds = sorted(rng.sample(kinds, len(kinds) // 2))
        return " ".join(["Find the code.", *map(format_rule, kinds)])


def with_instruction(start, instruction):
    first, second, *rest = start.steps
    return start.with_steps(first, second.but(description=instruction), *rest)


def predict_answers(procedure, rows, model):
    workflow, executor = Workflow(procedure, SCHEMA), StepExecutor({None: model})
    states = (workflow.run(row["question"], executor).state for row in rows)
    return [state.get("final_answer_numerical") for state in states]


def measure_accuracy(procedure, task, seed):
    rows = task.make_splits(seed)["test"]
    predictions = predict_answers(procedure, rows, Simulator(task, seed))
    return fmean(
        prediction == row["answer"] for prediction, row in zip(predictions, rows, strict=True)
    )


def run_evoproc(task, seed, call_budgets, search):
    """The test accuracy of the champion of one search for each budget."""
    config = {
        "benchmark": task.make_splits(seed) | {"scorer": score_answer},
        "start": [task.make_start()],
        "search": search,
        "test": {"baselines": [], "limit": 1},
    }
    accuracies = []
    for calls in call_budgets:
        with use_empty_cache() as directory:
            model, budget = Simulator(task, seed), {"calls": calls}
            run = evoproc.evolve(config, directory / "run", model=model, budget=budget, seed=seed)
            accuracies.append(measure_accuracy(run.best, task, seed))
    return accuracies


class GepaAdapter:
    propose_new_texts = None  # GEPA's own reflection

    def __init__(self, start, model):
        self.start, self.model = start, model

    def evaluate(self, batch, candidate, capture_traces=False):
        import gepa

        predictions = predict_answers(
            with_instruction(self.start, candidate["step"]), batch, self.model
        )
        scores, traces = [], []
        for prediction, row in zip(predictions, batch, strict=True):
            score, feedback = score_answer(prediction, row["answer"])
            scores.append(float(score))
            traces.append(
                {"Inputs": row["question"], "Outputs": prediction, "Feedback": feedback or "Right."}
            )
        return gepa.EvaluationBatch(traces, scores, traces if capture_traces else None)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {"step": eval_batch.trajectories}


def run_gepa(task, seed, call_budgets, validation_size, minibatch_size):
    """The test accuracy of GEPA's best candidate when each budget ends, from one search."""
    import gepa

    model, start, rows = Simulator(task, seed), task.make_start(), task.make_splits(seed)["train"]
    best_by_calls = {0: start.steps[1].description}
    reflection_counter = itertools.count()

    def reflect(prompt):
        schema = {"properties": {"instruction": {}}}
        seed = derive_seed(next(reflection_counter))
        reply = model.complete(evoproc.Request((("user", prompt),), schema, 0.7, seed))
        return f"```\n{json.loads(reply.text)['instruction']}\n```"

    def should_stop(state):
        scores = state.program_full_scores_val_set
        best_index = max(range(len(scores)), key=lambda index: (scores[index], index))
        best_by_calls[len(model.requests)] = state.program_candidates[best_index]["step"]
        return len(model.requests) >= max(call_budgets) or state.i >= TRAIN_COUNT

    gepa.optimize(
        {"step": start.steps[1].description},
        trainset=rows[validation_size:],
        valset=rows[:validation_size],
        adapter=GepaAdapter(start, model),
        reflection_lm=reflect,
        reflection_minibatch_size=minibatch_size,
        module_selector="all",
        stop_callbacks=should_stop,
        cache_evaluation=False,  # it would serve training scores as validation scores
        seed=seed,
        logger=SimpleNamespace(log=lambda message: None),
    )
    instructions = [
        best_by_calls[max(spent for spent in best_by_calls if spent <= calls)]
        for calls in call_budgets
    ]
    accuracy_of = {
        instruction: measure_accuracy(with_instruction(start, instruction), task, seed)
        for instruction in set(instructions)
    }
    return [accuracy_of[instruction] for instruction in instructions]


def average_columns(rows):
    return [fmean(column) for column in zip(*rows, strict=True)]


def measure_system(system, task, seeds, call_budgets, search):
    """The mean test accuracy over `seeds`, for each of `call_budgets`."""
    if system == "evoproc":
        return average_columns(run_evoproc(task, seed, call_budgets, search) for seed in seeds)
    means = [
        average_columns(run_gepa(task, seed, call_budgets, *setting) for seed in seeds)
        for setting in GEPA_SETTINGS
    ]
    return [max(column) for column in zip(*means, strict=True)]


def print_row(title, system, values):
    print(f"{title:48} {system:8}", *(f"{value:>6}" for value in values), flush=True)


def list_family():
    sizes = [(2, 4), (3, 8), (4, 12), (5, 20)]
    able = [Task(*size, has_noise) for size in sizes for has_noise in (False, True)]
    return able + [Task(3, 8, has_noise, is_proposer_able=False) for has_noise in (False, True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", action="store_true")
    parser.add_argument("--calls", type=int, nargs="+", default=[75, 150, 300, 600])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--systems", nargs="+", default=["evoproc", "gepa"])
    parser.add_argument("--search", type=json.loads, default={}, help="our settings, as JSON")
    arguments = parser.parse_args()
    tasks = list_family() if arguments.family else [Task(), Task(has_noise=True)]
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    print_row("test accuracy after so many calls", "", arguments.calls)
    rows = {system: [] for system in arguments.systems}
    for task, system in itertools.product(tasks, arguments.systems):
        rows[system].append(measure_system(system, task, seeds, arguments.calls, arguments.search))
        print_row(str(task), system, (f"{mean:.1%}" for mean in rows[system][-1]))
    for system, means in rows.items():
        print_row("mean", system, (f"{mean:.1%}" for mean in average_columns(means)))


if __name__ == "__main__":
    main()
