import contextlib
import io
import re
from functools import partial
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evoproc
from evoproc.common.errors import Outcome
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.rollouts import Rollout, StepRecord
from evoproc.procedure.extraction.python_code import extract_python_code
from evoproc.search.operators.context import EditContext
from evoproc.search.operators.instructions import make_format_demo_step
from evoproc.search.operators.parameterization import find_common_affixes, parameterize_demos
from evoproc.tasks.benchmark import Example

PARENT = evoproc.Procedure(steps=(make_format_demo_step(),))


def make_rollout(question, program, outcome):
    record = StepRecord({"problem_text": question}, {}, (program,), None)
    example = Example(question, question, 1, "train")
    return Rollout(example, 1, 1, outcome, 1, None, Cost(), partial(tuple, [record]))


def rewrite_program(question, program, other_questions, outcome=Outcome.CORRECT):
    """Return the child's only program, or None if there is no child."""
    rollouts = [make_rollout(text, "", Outcome.WRONG) for text in other_questions]
    rollouts.append(make_rollout(question, program, outcome))
    child = parameterize_demos(PARENT, EditContext(Random(0), {}, rollouts, (), PARENT, None))
    if child is None:
        return None
    (demo,) = child.demos
    assert demo.source == question
    return extract_python_code(demo.reply).strip()


@pytest.mark.parametrize(
    ("template", "value", "literal", "expected"),
    [
        ("Sort: {}", "b a", '["b", "a"]', "problem_text.removeprefix('Sort: ').split()"),
        ("Sort: {}", "b c, a", '["b c", "a"]', "problem_text.removeprefix('Sort: ').split(', ')"),
        ("{} is", "( not ( True ) )", "not True", "eval(problem_text.removesuffix(' is'))"),
        ("{}", "Don't stop.", '"Don\'t stop."', "problem_text"),
    ],
)
def test_a_copy_of_the_input_becomes_an_expression(template, value, literal, expected):
    others = [template.format(text) for text in ("x y", "z")]
    program = rewrite_program(template.format(value), f"x = {literal}  # copy\nprint(x)", others)
    assert program == f"x = {expected}\nprint(x)"


@pytest.mark.parametrize("program", ["print(1 + 2)", "print(f'b a{1}')", "print(['b', 'a'", "\0"])
def test_a_program_without_a_copy_gives_no_child(program):
    assert rewrite_program("Sort: b a", program, ["Sort: x", "Sort: y"]) is None


def test_a_wrong_program_is_no_demo():
    others = ["Sort: x", "Sort: y"]
    assert rewrite_program("Sort: b a", "print('b a')", others, Outcome.WRONG) is None


def test_two_inputs_show_no_template():
    assert rewrite_program("Sort: b a", "print('b a')", ["Sort: x"]) is None


def test_affixes_are_whole_words():
    assert find_common_affixes(["Add 11 and 21 up", "Add 12 and 31 up"]) == ("Add ", " up")


TEXT = st.text("ab1 ,'\"\\\né", max_size=8)


@given(TEXT, TEXT, st.lists(TEXT, min_size=3, max_size=5, unique=True))
def test_a_rewritten_program_prints_the_same(prefix, suffix, values):
    question, *others = [f"{prefix} <{value}> {suffix}" for value in values]
    common_prefix, common_suffix = find_common_affixes([question, *others])
    value = question[len(common_prefix) : len(question) - len(common_suffix)]
    program = rewrite_program(question, f"print({value!r}, {value.split()!r})", others)
    assert program.count("problem_text") == 2
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(program, {"problem_text": question})  # built from this test's template
    assert output.getvalue() == f"{value} {value.split()}\n"


class CarelessCopier:
    """Imitates a demo that reads the input. Otherwise it copies at most four words into a list."""

    def complete(self, request):
        demo_replies = [text for role, text in request.messages if role == "assistant"]
        if demo_replies and "problem_text" in demo_replies[-1]:
            return evoproc.Completion(demo_replies[-1])
        question = re.search(r"Sort: (.*)", request.messages[-1][1])
        words = question[1].split()[:4] if question else []
        return evoproc.Completion(f"```python\nprint(*sorted({words!r}))\n```")


def test_a_search_removes_copying_errors_that_selection_cannot(tmp_path):
    rng = Random(0)
    lists = [[f"w{n}" for n in rng.sample(range(999), rng.randint(3, 6))] for _ in range(80)]
    rows = [{"question": f"Sort: {' '.join(x)}", "answer": " ".join(sorted(x))} for x in lists]
    config = {
        "benchmark": {"train": rows[:60], "test": rows[60:]},
        "budget": {"calls": 200},
        "search": {"max_calls_per_question": 2},
        "test": {"baselines": ["no-evolution"]},
    }
    run = evoproc.evolve(config, tmp_path, model=CarelessCopier())
    accuracy = run.results.groupby("procedure").correct.mean()
    assert accuracy["best"] == 1
    assert accuracy["no-evolution"] == sum(len(words) <= 4 for words in lists[60:]) / 20
