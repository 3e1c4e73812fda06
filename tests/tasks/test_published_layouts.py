"""Benchmarks in their published layouts. The samples are model-written."""

import json

import pytest

import evoproc
from tests.fakes import ConstantModel

METAL = "Which is a metal?\nA. neon\nB. zinc"
ASDIV = """<Corpus><ProblemSet><Problem ID="n-1" Grade="1"><Body>Ida has 6 figs and buys 8.</Body>
<Question>How many now?</Question><Answer>14 (figs)</Answer><Formula>6+8=14</Formula></Problem>
</ProblemSet></Corpus>"""


def load_first_row(source, **layout):
    example = evoproc.load_benchmark(source, split="test", **layout).test[0]
    return example.question, example.target


@pytest.mark.parametrize(
    ("name", "text", "question", "gold"),
    [
        (
            "mmlu.csv",
            "Which is a metal?,neon,zinc,argon,xenon,B\n",
            f"{METAL}\nC. argon\nD. xenon",
            "B",
        ),
        (
            "mgsm.tsv",
            "Wie viel ist 6, plus 8?\t14\nUnd nun, viel mehr?\t2,125\n",
            "Wie viel ist 6, plus 8?",
            14,
        ),
        ("mgsm.tsv", "六加八是多少？\t14\n", "六加八是多少？", 14),
        ("asdiv.xml", ASDIV, "Ida has 6 figs and buys 8.\nHow many now?", 14),
        (
            "logiqa.txt",
            "\nb\nSome are gases.\nWhich is a metal?\nA.neon\nB zinc\nC.argon\nD.xenon\n",
            f"Some are gases.\n{METAL}\nC. argon\nD. xenon",
            "B",
        ),
        (
            "aime.csv",
            "ID,Year,Question,Answer\n1-1,1990,Find n.,037\n1-2,1990,Find m.,007\n",
            "Find n.",
            37,
        ),
        (
            "aqua.json",
            2 * '{"question": "Which is a metal?", "options": ["A)neon", "B)zinc"],'
            ' "correct": "B"}\n',
            METAL,
            "B",
        ),
        (
            "bbh.json",
            json.dumps(
                {
                    "canary": "x",
                    "examples": [{"input": "Metal?\n(A) neon\n(B) zinc", "target": "(B)"}],
                }
            ),
            "Metal?\n(A) neon\n(B) zinc",
            "B",
        ),
        (
            "math/algebra/1.json",
            json.dumps(
                {
                    "problem": "Halve it.",
                    "level": "Level 1",
                    "solution": r"So $\boxed{\dfrac{2}{7}}$.",
                }
            ),
            "Halve it.",
            r"\dfrac{2}{7}",
        ),
    ],
    ids=lambda value: str(value)[:12],
)
def test_published_file_layout_loads(saved, tmp_path, name, text, question, gold):
    saved(name, text)
    assert load_first_row(tmp_path / name.split("/")[0]) == (question, gold)


@pytest.mark.parametrize(
    ("row", "question", "gold"),
    [
        ({"instruction": "Add.", "input": "6 and 8", "output": 14}, "Add.\n6 and 8", 14),
        ({"question": "How many?", "input": "6 and 8", "answer": 14}, "6 and 8\nHow many?", 14),
        (
            {
                "text": "Read.",
                "question": "Which is a metal?",
                "options": ["neon", "zinc"],
                "answer": "B",
            },
            f"Read.\n{METAL}",
            "B",
        ),
        ({"ctx": "Which is a metal?", "endings": ["neon", "zinc"], "label": "zinc"}, METAL, "B"),
        ({"question": "Which is a metal?", "opa": "neon", "opb": "zinc", "cop": 2}, METAL, "B"),
        (
            {"question": "Which is a metal?", "choice0": "neon", "choice1": "zinc", "label": 1},
            METAL,
            "B",
        ),
        (
            {"question": "Which is a metal?", "options": ["(A)neon", "(B)zinc"], "answer": "B"},
            METAL,
            "B",
        ),
        ({"question": "q", "answer": None, "label": 14}, "q", 14),
        ({"question": "q", "answer": [14.0]}, "q", 14),
        (
            {"question": "q", "answers": {"text": ["Oslo", "Oslo", "Kristiania"]}},
            "q",
            ["Oslo", "Kristiania"],
        ),
        (
            {"premise": "It rains.", "hypothesis": "It is wet.", "label": "entails"},
            "Premise: It rains.\nHypothesis: It is wet.",
            "entails",
        ),
    ],
)
def test_published_row_layout_loads(row, question, gold):
    assert load_first_row([row]) == (question, gold)


@pytest.mark.parametrize(
    "options",
    [
        {"Correct Answer": "zinc", "Incorrect Answer 1": "neon", "Incorrect Answer 2": "argon"},
        {"target_scores": {"zinc": 1, "neon": 0, "argon": 0}},
    ],
)
class TestOptionsWithTheCorrectOneFirst:
    def load_examples(self, options, start=0):
        rows = [{"Question": f"Which is metal {number}?", **options} for number in range(start, 30)]
        return evoproc.load_benchmark(rows, split="test").test

    def test_gold_labels_the_correct_option(self, options):
        examples = self.load_examples(options)
        assert all(f"\n{example.target}. zinc" in example.question for example in examples)

    def test_options_are_shuffled(self, options):
        assert {example.target for example in self.load_examples(options)} == set("ABC")

    def test_order_depends_only_on_the_question(self, options):
        assert self.load_examples(options, 5)[0].question == self.load_examples(options)[5].question


def test_big_bench_prefix_is_the_task(saved):
    task = {"task_prefix": "Name the city.\n", "examples": [{"input": "q", "target": ["a", "b"]}]}
    assert (
        evoproc.load_benchmark(saved("task.json", json.dumps(task)), split="test").task
        == "Name the city."
    )


def test_instances_of_one_id_form_a_group():
    rows = [
        {"id": 7, "instance": number, "question": f"q{number}", "answer": 1} for number in (0, 1)
    ]
    examples = evoproc.load_benchmark(rows, split="test").test
    assert [(example.id, example.cluster) for example in examples] == [("7-0", "7"), ("7-1", "7")]


def test_columns_of_a_file_with_no_header_are_named_by_position(saved):
    path = saved("a.csv", "Oslo,x,Capital of Norway\n")
    assert load_first_row(path, columns={"question": 3, "answer": 1}) == (
        "Capital of Norway",
        "Oslo",
    )


SCENARIO_CSV = "Scenario,question,answer\nIda has six figs and then she buys eight more,Total?,14\n"


def test_hidden_prose_column_is_reported(cli, saved):
    result = cli("eval", "cot", "--benchmark", saved("a.csv", SCENARIO_CSV), "--dry-run")
    assert "not shown the column 'Scenario'" in result.stderr


def test_context_flag_prepends_a_column(cli, saved):
    options = ("--benchmark", saved("a.csv", SCENARIO_CSV), "--column", "context=Scenario")
    assert "eight more\n  Total?\nGold: 14" in cli("eval", "cot", *options, "--dry-run").stderr


@pytest.mark.parametrize(
    ("row", "reply", "correct"),
    [
        *(
            ({"question": "Metal? (A) neon (B) zinc", "answer": "(B)"}, reply, True)
            for reply in ("Answer: B", r"\boxed{B}", "(B) zinc")
        ),
        ({"answer": "14 (figs)"}, "Answer: 14", True),
        ({"answer": "037"}, r"\boxed{37}", True),
        ({"answer": r"\dfrac{2}{7}"}, r"\boxed{\frac{2}{7}}", True),
        ({"answer": r"\dfrac{2}{7}"}, r"Answer: $\frac{2}{7}$", True),
        ({"answers": ["Oslo", "Kristiania"]}, "Answer: Kristiania", True),
        ({"answer": 7}, r"\boxed{7\sqrt{3}}", False),
        ({"answer": 3}, r"\boxed{3, 11}", False),
    ],
)
def test_published_gold_format_is_graded(tmp_path, row, reply, correct):
    run = evoproc.evaluate(
        "cot", [{"question": "q"} | row], tmp_path / "run", model=ConstantModel(reply)
    )
    assert list(run.results.correct) == [correct]


def test_demo_shows_the_first_accepted_answer(tmp_path):
    train = [{"question": "Capital?", "answers": ["Oslo", "Kristiania"]}]
    test = [{"question": "q", "answer": "Rome"}]
    run = evoproc.evaluate(
        "few-shot", test, tmp_path / "run", train=train, model=ConstantModel("Rome")
    )
    assert run.procedure("few-shot").demos[0].reply == "Answer: Oslo"


def test_replies_are_read_with_the_configured_decimal_separator(tmp_path):
    data = evoproc.load_benchmark(
        [{"question": "q", "answer": "7,5"}], split="test", decimal="comma"
    )
    assert evoproc.evaluate(
        "cot", data, tmp_path / "run", model=ConstantModel("Das kostet 7,5 Euro.")
    ).results.correct.all()
