import pytest

import evoproc
from evoproc.common.errors import InputError, ProcedureError
from evoproc.procedure.named_inputs import format_problem
from tests.fakes import make_procedure, make_step
from tests.tasks.helpers import FunctionModel

ROW = {"context": "Ida has 6 figs.", "question": "How many?", "answer": 6}
PAIR_ROW = {"Source text": "Ja.", "draft": "Yes.", "answer": 6}


def load_example(row, **columns):
    return evoproc.load_benchmark([row], split="test", columns=columns).test[0]


def collect_prompts(procedure, benchmark, directory, **options):
    model = FunctionModel(lambda request: "Answer: 6")
    evoproc.evaluate(procedure, benchmark, directory / "run", model=model, **options)
    return model.prompts


def make_reader(inputs, **options):
    return make_procedure(make_step("Read.", inputs, "final_answer", mode="prose", **options))


def test_context_column_is_a_named_input():
    assert load_example(ROW).inputs == {"context": "Ida has 6 figs.", "question": "How many?"}


def test_listed_inputs_are_labeled_in_the_question():
    example = load_example(PAIR_ROW, inputs=["source_text", "draft"])
    assert example.question == "Source_text: Ja.\nDraft: Yes."


def test_question_column_follows_the_listed_inputs():
    example = load_example({"question": "Sum?", "data": [1, 5], "answer": 6}, inputs="data")
    assert example.inputs == {"data": [1, 5], "question": "Sum?"}


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        (ROW, {}),
        (ROW, {"inputs": ["question", "context"]}),
        (ROW | {"options": ["5", "6"], "answer": "B"}, {}),
        ({"premise": "It rains.", "hypothesis": "It is wet.", "label": "yes"}, {}),
        (PAIR_ROW, {"inputs": ["source_text", "draft"]}),
    ],
)
def test_inputs_reassemble_to_the_question(row, columns):
    example = load_example(row, **columns)
    assert format_problem(example.inputs) == example.question


def test_delimited_file_needs_no_question_column(saved):
    path = saved("a.csv", "source;draft;answer\nJa.;Yes.;6\n")
    benchmark = evoproc.load_benchmark(path, columns={"inputs": ["source", "draft"]})
    assert benchmark.input_names == ("source", "draft")


def test_named_inputs_keep_the_digest_of_the_joined_question():
    joined = {"question": "Ida has 6 figs.\nHow many?", "answer": 6}
    digests = [evoproc.load_benchmark([row]).compute_digests() for row in (ROW, joined)]
    assert digests[0] == digests[1]


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        (PAIR_ROW, {"inputs": ["drafts"]}, "no column 'drafts'; did you mean 'draft'"),
        (PAIR_ROW, {"inputs": ["Source text"]}, "cannot name an input"),
        (PAIR_ROW, {"inputs": ["answer"]}, "cannot name an input"),
        (PAIR_ROW, {"inputs": ["draft"], "answer": "draft"}, "cannot also be one of the inputs"),
        (PAIR_ROW, {"inputs": ["draft"], "context": "draft"}, "mutually exclusive"),
        (PAIR_ROW | {"draft": " "}, {"inputs": ["draft"]}, "the input 'draft' has no values"),
    ],
)
def test_invalid_inputs_are_refused(row, columns, message):
    with pytest.raises(InputError, match=message):
        load_example(row, **columns)


def test_row_without_any_input_is_an_error():
    with pytest.raises(InputError, match="item 1: all of the inputs"):
        evoproc.load_benchmark([PAIR_ROW, PAIR_ROW | {"draft": " "}], columns={"inputs": "draft"})


def test_step_sees_only_the_input_that_it_declares(tmp_path):
    (prompt,) = collect_prompts(make_reader("context"), [ROW], tmp_path)
    assert prompt.endswith("\n\ncontext: Ida has 6 figs.")


def test_input_that_the_benchmark_lacks_is_refused(tmp_path):
    with pytest.raises(ProcedureError, match="'passage'"):
        collect_prompts(make_reader("passage"), [ROW], tmp_path)


def test_baseline_and_its_demos_see_every_input(tmp_path):
    model = FunctionModel(lambda request: "Answer: 6")
    columns = {"inputs": ["source_text", "draft"]}
    benchmark = evoproc.load_benchmark([PAIR_ROW], split="test", columns=columns)
    train = [PAIR_ROW | {"Source text": "Nein."}]
    evoproc.evaluate("few-shot", benchmark, tmp_path / "run", train=train, model=model)
    turns = [text.partition("\n\n")[2] for role, text in model.requests[0].messages[::2]]
    assert turns == ["Source_text: Nein.\nDraft: Yes.", "Source_text: Ja.\nDraft: Yes."]


def test_demo_with_named_inputs_is_not_scored(tmp_path):
    demo = {"inputs": load_example(ROW).inputs, "reply": "Answer: 6"}
    rows = [ROW, ROW | {"context": "Bo has 6 figs."}]
    (prompt,) = collect_prompts(make_reader("question context", demos=[demo]), rows, tmp_path)
    assert "Bo has" in prompt


def test_stored_procedure_sends_the_same_prompt_from_solve(tmp_path):
    (prompt,) = collect_prompts("cot", [ROW], tmp_path)
    model = FunctionModel(lambda request: "Answer: 6")
    procedure = evoproc.load_run(tmp_path / "run").procedure("cot")
    evoproc.solve(procedure, {"question": "How many?", "context": "Ida has 6 figs."}, model=model)
    assert model.prompts == [prompt]


@pytest.mark.parametrize(
    ("problem", "message"),
    [("How many?", "reads the input 'context'"), ({"passage": "x"}, "unknown input 'passage'")],
)
def test_solve_refuses_mismatched_inputs(problem, message):
    procedure = make_reader("context") | {"inputs": ["context", "question"]}
    with pytest.raises(InputError, match=message):
        evoproc.solve(procedure, problem, model=FunctionModel(str))
