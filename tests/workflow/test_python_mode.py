"""`mode: python`, from a reply to the state."""

import contextlib
import sqlite3

import pytest
import yaml

import evoproc
from evoproc.common.errors import InvalidReplyError, Outcome
from evoproc.procedure.schemas import build_object_schema
from tests.fakes import ScriptedQuery, make_procedure, make_step
from tests.workflow.builders import run_soe_workflow

SOLVE = make_step("Solve.", "problem_text", "final_answer", mode="python")
NUMBER, TEXT = {"type": "number"}, {"type": "string"}


def run_steps(steps, model, schema=NUMBER, question="q"):
    if not isinstance(schema, str):
        schema = build_object_schema({"final_answer": schema})
    return evoproc.run_steps_stateful_minimal(
        make_procedure(*steps), question, schema, "m", query_fn=model
    )


def get_answer(source, schema=NUMBER, question="q"):
    return run_steps([SOLVE], ScriptedQuery(source), schema, question)["final_answer"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a = [6]; b = a; b += [8]; print(sum(a))", 14),
        ("x = 1\ndef f():\n    x = 2\n    return lambda: x\nprint(f()())", 2),
        ("n = 1\ndef f(a=n):\n    return a\nn = 5\nprint(f())", 1),
        ("xs = [1]\nfor x in xs:\n    if x < 4: xs.append(x + 1)\nprint(sum(xs))", 10),
        ('print(eval("(2 + 3) * 4"))', 20),
        ("xs = [3, 1, 2, 3]\nxs.sort()\nprint(len(set(xs[1:])))", 2),
        ("try:\n    1 / 0\nexcept ZeroDivisionError:\n    print({}.get('a', 7))", 7),
        ("g = [[1, 2], [3, 4]]\nprint('-' * 20)\nprint(sum(list(zip(*g))[1]))", 6),
        ("import math\nprint(math.comb(5, 2))", 10),
        ("from datetime import date\nprint((date(2024, 3, 1) - date(2024, 2, 1)).days)", 29),
        ("print(1000*(1+0.05/12)**360)", 1000 * (1 + 0.05 / 12) ** 360),
        ("print(round(2.5))", 2),
        ("print(len(problem_text))", 1),
    ],
)
def test_semantics_are_those_of_cpython(source, expected):
    assert get_answer(source) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('n = 3\nprint("The answer is 14")', 14),
        ('days = 3\ntotal = days * 6\nprint(f"She earns ${total} in {days} days")', 18),
        ('print("Half:", 5)\nprint("Total:", 5 * 2)', 10),
        ('print(f"{3}/{4}")', 0.75),
        ("from fractions import Fraction\nprint(Fraction(1, 4))", 0.25),
        ("print(1e100)", 1e100),
        ("print(7 ** 90)", 7**90),
        ("print('2*sqrt(4)')", 4),
        ("print(-5)", -5),
        ("print([2 + 2])", 4),
    ],
)
def test_number_is_read_from_the_output(source, expected):
    assert get_answer(source) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("ans = 0\nfor i in range(4):\n    ans += i\n    last = i", 6),
        ("a = 2\nb = a * 3", 6),
        ("answer = 2\nspare = 3", 2),
        ("result = 2\ntotal = result * 4", 8),
        ("def solve():\n    return 1 + 2", 3),
        ("def main():\n    print(4)", 4),
        ("def f(a):\n    return a * 2\nf(3) + 1", 7),
        ("print(5)\nexit()", 5),
    ],
)
def test_result_is_inferred_without_a_top_level_print(source, expected):
    assert get_answer(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "for x in range(9):\n    y = x * x\n    if y == 50: print(x)",
        "for x in range(9):\n    y = x * x",
        "for x in range(9):\n    if x == 50: break\nelse:\n    print('No solution')",
        "answer = 0\nfor x in range(9):\n    if x == 50: answer = x\nif answer: print(answer)",
        "print(float('nan'))",
        "print(None)",
        "",
    ],
)
def test_failed_search_has_no_answer(source):
    with pytest.raises(InvalidReplyError) as failure:
        get_answer(source)
    assert failure.value.outcome is Outcome.NO_ANSWER


@pytest.mark.parametrize(
    ("source", "schema", "expected"),
    [
        ("print(0.1 * 3)", NUMBER, 0.3),
        ("print(100.1 - 100)", NUMBER, 0.1),
        ("print(4.35 * 100)", {"type": "integer"}, 435),
        ("print(0.1 + 0.2)", TEXT, "0.3"),
        ("print(1 / 3)", NUMBER, 1 / 3),
        ("print(1234567890123.25)", NUMBER, 1234567890123.25),
        ("print(1000000000000.25)", NUMBER, 1000000000000.25),
    ],
)
def test_only_floating_point_noise_is_rounded(source, schema, expected):
    assert get_answer(source, schema) == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('print(f"{3}/{4}")', "3/4"),
        ('print(f"{0.25:.0%}")', "25%"),
        ('print(f"{2}:{5:02d}")', "2:05"),
        ('print("ab" + "cd")', "abcd"),
        ("print(*'a b c d e f g'.split())", "a b c d e f g"),
        ("print(' '.join(['word'] * 99))", " ".join(["word"] * 99)),
        ("print(sorted(['pear', 'fig']))", "fig pear"),
        ("print('Sorted words:', sorted(['pear', 'fig']))", "fig pear"),
        ("print('The sorted list is:', ' '.join(['fig', 'pear']))", "fig pear"),
        ("for word in ['fig', 'pear']:\n    print(word)", "fig pear"),
        ("print(['New York', 'Oslo'])", "New York, Oslo"),
        ("print([1, 2])", "[1, 2]"),
        ("print('checking')\nprint('Oslo')", "Oslo"),
        ("print('The answer is Oslo.')\nprint('Done')", "Oslo"),
        ("print('Alien: Covenant')", "Alien: Covenant"),
        ("print(print('Oslo'))", "Oslo"),
        ("answer = reversed('ab')\nprint(*answer)", "b a"),
        ("answer = 2 ** 20000\nprint(answer % 10)", "6"),
        ("words = sorted(['pear', 'fig'])", "fig pear"),
    ],
)
def test_text_is_read_from_the_output(source, expected):
    assert get_answer(source, TEXT) == expected


def test_list_is_joined_with_the_separator_of_the_question():
    assert get_answer("print(['a', 'b', 'c'])", TEXT, "Order c, b, a") == "a, b, c"


@pytest.mark.parametrize(
    ("source", "schema", "expected"),
    [
        ("print(not True)", {"type": "boolean"}, False),
        ("print('yes')", {"type": "boolean"}, True),
        ("print('Result:', 1 < 2)", {"enum": ["True", "False"]}, "True"),
        ("print(1 > 2)", {"enum": ["Yes", "No"]}, "No"),
        ("print('(B)')", {"enum": ["A", "B"]}, "B"),
        ("print(('a', None, True))", {"type": "array"}, ["a", None, True]),
        ("print('Primes:', {3, 2})", {"type": "array"}, [2, 3]),
        ("print([])", {"type": "array"}, []),
        ("print({'a': 0.1 * 3})", {"type": "object"}, {"a": 0.3}),
        ("print([[1, 2], [3, 4]])", "grid", [[1, 2], [3, 4]]),
    ],
)
def test_other_kinds_are_read_from_the_output(source, schema, expected):
    assert get_answer(source, schema) == expected


def test_ambiguous_output_gets_a_follow_up():
    source = 'total, days = 18, 3\nprint(f"She earns ${total} in {days} days")'
    assert run_steps([SOLVE], ScriptedQuery(source, {"answer": 18}))["final_answer"] == 18


def test_structured_variables_reach_the_next_program():
    steps = [
        make_step("List.", "problem_text", "rows:array", mode="python"),
        SOLVE | {"inputs": ["rows"]},
    ]
    model = ScriptedQuery("rows = [(1, 0.1 * 3), (2, 4)]", "print(rows[1][1])")
    assert run_steps(steps, model) == {
        "problem_text": "q",
        "rows": [[1, 0.3], [2, 4]],
        "final_answer": 4,
    }


def test_error_names_the_line_and_the_exception():
    with pytest.raises(
        InvalidReplyError, match="Step 1: line 2: NameError: name 'y' is not defined"
    ):
        get_answer("x = 1\nprint(y)")


def test_failed_sample_does_not_vote():
    model = ScriptedQuery("print(1)", "1 / 0", "print(2)", "print(4 / 2)")
    assert run_steps([SOLVE | {"samples": 4}], model)["final_answer"] == 2


def test_retry_prompt_has_the_program_and_its_traceback():
    model = ScriptedQuery("x = 1\nprint(y)", "print(3)")
    run_steps([SOLVE | {"retries": 1}], model)
    assert (
        "Assistant: x = 1\nprint(y)\n\nUser: The program failed:\n"
        "Traceback (most recent call last):\n  line 2, in <module>\n    print(y)\nNameError"
    ) in model.calls[1][0]


@pytest.mark.parametrize("first_reply", ["1 / 0", "print('none')", "print(-1)", "It is 4."])
def test_retry_replaces_a_failed_program(first_reply):
    steps = [SOLVE | {"retries": 2, "accept": "answer > 0"}]
    assert run_steps(steps, ScriptedQuery(first_reply, "print(3)"))["final_answer"] == 3


def test_last_failure_is_raised_when_retries_are_exhausted():
    with pytest.raises(InvalidReplyError, match="KeyError"):
        run_steps([SOLVE | {"retries": 1}], ScriptedQuery("1 / 0", "{}[1]", "print(3)"))


def test_retry_works_on_unmodified_soe():
    text = evoproc.compile_to_yaml(make_procedure(SOLVE | {"retries": 1}), "general")
    call_llm = evoproc.make_call_llm("m", query_fn=ScriptedQuery("print(y)", "print('{{ 6*7 }}')"))
    state = evoproc.state_from_context(yaml.safe_load(text), run_soe_workflow(text, "q", call_llm))
    assert state["final_answer"] == "{{ 6*7 }}"


class FixedModel:
    def complete(self, request):
        return evoproc.Completion("print(4)")


def test_repeated_evaluation_runs_no_program(tmp_path, monkeypatch):
    benchmark = evoproc.load_benchmark([{"question": "2 + 2?", "answer": 4}], split="test")
    evoproc.evaluate(make_procedure(SOLVE), benchmark, tmp_path / "run", model=FixedModel())
    with contextlib.closing(sqlite3.connect(tmp_path / "run" / "run.sqlite")) as database, database:
        database.execute("DELETE FROM rollouts")  # as if it had been interrupted before scoring
    monkeypatch.delattr("evoproc.sandbox.run_script")
    run = evoproc.evaluate(make_procedure(SOLVE), benchmark, tmp_path / "run", model=FixedModel())
    assert list(run.results["outcome"]) == ["correct"]
