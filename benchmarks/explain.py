"""Whether `explain` finds planted steps in a simulated procedure, and no others.

    python -m benchmarks.explain [--seeds 10] [--questions 400] [SCENARIO...]

Three required steps turn a word problem into an expression, multiply, and add. The simulated model
sees only its prompt. It errs on 3% of steps, and on 43% if it must also do the work of a missing
step. A quarter of its draws depend on the whole prompt, so any edit changes some answers by chance.

    planted    adds a review that corrupts 30% of values and a note that nothing uses, at random
               positions; the note is an input of a random later step
    essential  one of the required steps errs on 30% of questions, so removing it does not help
    clean      the three required steps alone
"""

import argparse
import json
import math
import os
import re
import tempfile
from collections import Counter
from pathlib import Path

import evoproc
from evoproc.common.seeds import derive_rng

STAGES = ("Write the expression.", "Do the multiplication.", "Do the addition.")
REVIEW, NOTE = "Review the work.", "Note the topic."
BASE_ERROR_RATE, SKIPPED_STAGE_ERROR_RATE, FAULT_RATE = 0.03, 0.4, 0.3
PROMPT_SENSITIVITY = 0.25


def make_questions(count, seed):
    """Return `count` distinct word problems with their answers."""
    rng = derive_rng(seed, "questions")
    triples = [(box_count, *rng.sample(range(2, 90), 2)) for box_count in range(2, count + 2)]
    return [
        {"question": f"I have {a} boxes of {b} pens, and {c} more. How many?", "answer": a * b + c}
        for a, b, c in triples
    ]


class SimulatedModel:
    """Works on the most advanced value in its prompt, and errs more on `faulty_instruction`."""

    def __init__(self, seed=0, faulty_instruction=None):
        self.seed, self.faulty_instruction = seed, faulty_instruction
        self.call_count = 0

    def complete(self, request):
        self.call_count += 1
        prompt = request.messages[-1][1]
        instruction = prompt.splitlines()[0]
        text = "pens" if instruction == NOTE else self._solve_step(request, prompt, instruction)
        fields = {
            name: int(re.findall(r"\d+", text)[0]) if schema["type"] == "number" else text
            for name, schema in request.schema["properties"].items()
            if name != "confidence"
        }
        return evoproc.Completion(json.dumps(fields), len(prompt) // 4, 10)

    def _solve_step(self, request, prompt, instruction):
        values = []
        for line in prompt.partition("\n\n")[2].splitlines():
            if numbers := [int(digits) for digits in re.findall(r"\d+", line)]:
                values.append((0 if "boxes" in line else 4 - len(numbers), numbers))
        stage, numbers = max(values, key=lambda value: value[0], default=(3, [0]))
        target = STAGES.index(instruction) + 1 if instruction in STAGES else stage
        error_rate = FAULT_RATE if instruction == self.faulty_instruction else BASE_ERROR_RATE
        # A review that is given the word problem must first write the expression.
        has_extra_work = target - stage > 1 or target == 0
        error_rate += SKIPPED_STAGE_ERROR_RATE * has_extra_work

        rng = derive_rng(self.seed, prompt, request.seed if request.temperature else None)
        if not request.temperature and rng.random() > PROMPT_SENSITIVITY:
            rng = derive_rng(self.seed, instruction, numbers)
        if rng.random() < error_rate:
            numbers[0] += rng.randint(1, 9)
        if target >= 2 and len(numbers) == 3:
            numbers = [math.prod(numbers[:2]), numbers[2]]
        if target == 3:
            numbers = [sum(numbers)]
        return {3: "{} * {} + {}", 2: "{} + {}", 1: "{}"}[len(numbers)].format(*numbers)


def build_procedure(review_index=None, note_indices=None):
    """Return the three stages, with a review at `review_index` and a note.

    `note_indices` are the index at which the note is inserted, and the offset of its reader.
    """
    instructions = list(STAGES)
    if review_index is not None:
        instructions.insert(review_index, REVIEW)
    steps, previous = [], "problem_text"
    for instruction, name in zip(
        instructions, ("first", "second", "third", "fourth"), strict=False
    ):
        name = "final_answer" if len(steps) == len(instructions) - 1 else name
        steps.append({"description": instruction, "inputs": [previous], "outputs": [name]})
        previous = name
    if note_indices:
        index, offset = note_indices
        steps[index + offset]["inputs"].append("note")
        steps.insert(index, {"description": NOTE, "inputs": ["problem_text"], "outputs": ["note"]})
    return {"steps": steps}


def run_scenario(scenario, seed, question_count, directory):
    """Return the verdicts that `explain` gives by instruction, and the faulty instruction."""
    rng = derive_rng(seed, scenario)
    procedure, faulty_instruction = build_procedure(), None
    if scenario == "planted":
        note_index = rng.randrange(4)
        note_indices = (note_index, rng.randrange(4 - note_index))
        procedure, faulty_instruction = build_procedure(rng.randint(1, 3), note_indices), REVIEW
    elif scenario == "essential":
        faulty_instruction = rng.choice(STAGES)
    model, rows = SimulatedModel(seed, faulty_instruction), make_questions(question_count, seed)
    run = evoproc.evaluate(procedure, rows, directory, model=model, concurrency=1)
    steps = evoproc.explain(run, benchmark=rows, model=model).step_rows
    return {step["description"]: step["verdict"] for step in steps}, faulty_instruction


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", default=["planted", "essential", "clean"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--questions", type=int, default=400)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["EVOPROC_CACHE"] = directory
        for scenario in arguments.scenarios:
            counts = Counter()
            for seed in range(arguments.seeds):
                run_directory = Path(directory, f"{scenario}-{seed}")
                verdicts, faulty = run_scenario(scenario, seed, arguments.questions, run_directory)
                roles = {NOTE: "the useless step", faulty: "the faulty step"}
                counts.update((roles.get(key, "a sound step"), verdicts[key]) for key in verdicts)
            for (role, verdict), count in sorted(counts.items()):
                print(f"{scenario}: {role}: {verdict}: {count}", flush=True)


if __name__ == "__main__":
    main()
