"""A step's `retrieve`, and the zero-call modes."""

import copy
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evoproc
from evoproc import Completion, Procedure
from evoproc.common.errors import InputError, ProcedureError
from evoproc.procedure.questions.duplicates import normalize_question
from evoproc.procedure.retrieval import demo_pool
from evoproc.procedure.retrieval.demo_pool import DemoPool
from evoproc.procedure.schemas import build_choice_schema
from tests.fakes import make_step

SCHEMA = build_choice_schema(["card", "fee", "refund", "unused"])
EXAMPLES = {
    "Where is my new card?": "card",
    "My card has not arrived": "card",
    "Why was I charged a fee?": "fee",
    "What is this extra fee for?": "fee",
    "I would like a refund": "refund",
}
ROWS = [{"inputs": {"problem_text": text}, "answer": label} for text, label in EXAMPLES.items()]
QUESTION = "Has my new card arrived?"


class RecordingModel:
    def __init__(self, reply='{"final_answer": "card", "answer": "card"}'):
        self.reply, self.requests = reply, []

    def complete(self, request):
        self.requests.append(request)
        return Completion(self.reply, 1, 1)


def build_procedure(mode, retrieve=2, rows=ROWS, **keys):
    solver = make_step(
        "Classify.", "problem_text", "final_answer", mode=mode, retrieve=retrieve, **keys
    )
    return Procedure(steps=[solver], demo_pool=rows, answer=SCHEMA)


def run_procedure(procedure, question=QUESTION, model=None):
    return evoproc.run_steps_stateful_minimal(procedure, question, None, model or RecordingModel())


def capture_request(procedure, question=QUESTION, reply=None):
    model = RecordingModel(reply) if reply else RecordingModel()
    run_procedure(procedure, question, model)
    return model.requests[0]


def get_turns(request, role):
    return [content for speaker, content in request.messages if speaker == role]


def get_diagnostic_codes(procedure):
    return [diagnostic.code for diagnostic in evoproc.check(procedure) if diagnostic.fatal]


def test_demos_are_the_nearest_rows_with_the_nearest_last():
    request = capture_request(build_procedure("json"), "Where is my new card now?")
    questions = [turn.splitlines()[-1] for turn in get_turns(request, "user")]
    assert questions[:-1] == ["My card has not arrived", "Where is my new card?"]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("json", '{"final_answer": "card"}'),
        ("prose", "Answer: card"),
        ("choice", '{"answer": "card"}'),
    ],
)
def test_gold_answer_is_formatted_for_the_mode(mode, expected):
    assert get_turns(capture_request(build_procedure(mode, 1)), "assistant") == [expected]


def test_fixed_demos_precede_retrieved_demos():
    demos = [{"inputs": {"problem_text": "Hello"}, "reply": "Answer: unused"}]
    request = capture_request(build_procedure("prose", 1, demos=demos))
    assert get_turns(request, "assistant") == ["Answer: unused", "Answer: card"]


def test_named_replies_restrict_retrieval_to_their_rows():
    pool = DemoPool.from_rows(ROWS).with_replies("own", {"I would like a refund": "So, refund."})
    request = capture_request(build_procedure("prose", {"count": 3, "replies": "own"}, pool))
    assert get_turns(request, "assistant") == ["So, refund."]


def test_named_replies_do_not_change_the_prompts_of_other_steps():
    pool = DemoPool.from_rows(ROWS).with_replies("own", {"Where is my new card?": "So, card."})
    assert capture_request(build_procedure("prose", 3, pool)) == capture_request(
        build_procedure("prose", 3)
    )


def test_program_step_retrieves_only_rows_that_have_a_program():
    rows = [
        {"inputs": {"problem_text": "What is 2 plus 2?"}, "answer": 4},
        {"inputs": {"problem_text": "Double 7"}, "replies": {"program": "answer = 7 * 2"}},
    ]
    procedure = build_procedure("program", 2, rows).but(answer="gsm")
    request = capture_request(procedure, "What is 2 plus 3?", "answer = 2 + 3")
    assert get_turns(request, "assistant") == ["answer = 7 * 2"]


@pytest.mark.parametrize("mode", ["json", "choice"])
def test_restrict_labels_narrows_the_schema(mode):
    request = capture_request(build_procedure(mode, {"count": 5, "restrict_labels": True}))
    (field,) = request.schema["properties"].values()
    assert sorted(field["enum"]) == ["card", "fee", "refund"]


@pytest.mark.parametrize("mode", ["json", "prose", "choice"])
def test_restrict_labels_keeps_other_labels_out_of_the_prompt(mode):
    request = capture_request(build_procedure(mode, {"count": 5, "restrict_labels": True}))
    assert "unused" not in str(request.messages)


def test_choice_makes_no_call_when_the_retrieved_labels_agree():
    model = RecordingModel()
    run_procedure(build_procedure("choice", {"count": 2, "restrict_labels": True}), model=model)
    assert model.requests == []


WORDS = st.lists(
    st.sampled_from(["card", "fee", "Ünï", "2.5", "{{x}}", "退款"]), min_size=1, max_size=4
)
REWRITES = [str, str.upper, lambda text: f"  {text.replace(' ', '  ')} ", lambda text: text + "?"]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    questions=st.lists(WORDS.map(" ".join), min_size=1, max_size=6),
    rewrite=st.sampled_from(REWRITES),
    mode=st.sampled_from(["json", "prose", "choice"]),
)
def test_no_scored_example_is_in_its_own_prompt(questions, rewrite, mode):
    texts = [*questions, *map(rewrite, questions), "an unrelated row"]
    rows = [{"inputs": {"problem_text": text}, "answer": "card"} for text in texts]
    procedure = build_procedure(mode, len(rows), rows)
    for question in questions:
        turns = get_turns(capture_request(procedure, question), "user")[:-1]
        retrieved = [normalize_question(turn.splitlines()[-1].rstrip("?")) for turn in turns]
        expected = [normalize_question(text.rstrip("?")) for text in texts]
        assert sorted(retrieved) == sorted(
            key for key in expected if key != normalize_question(question)
        )


def test_question_with_shuffled_options_is_a_duplicate():
    rows = [{"inputs": {"problem_text": "Pick.\nA. hot\nB. cold"}, "answer": "fee"}, ROWS[0]]
    state = run_procedure(build_procedure("neighbors", 1, rows), "Pick.\nA. cold\nB. hot")
    assert state["final_answer"] == "card"


def test_rows_in_the_cluster_of_the_question_are_excluded():
    rows = [row | {"cluster": row["answer"]} for row in ROWS]
    request = capture_request(build_procedure("prose", 5, rows), "Where is my new card?")
    assert "Answer: card" not in get_turns(request, "assistant")


def test_pool_rows_are_not_demos():
    assert build_procedure("json").demos == []


def test_subprocedure_retrieves_from_the_pool_of_its_parent():
    subprocedure = build_procedure("prose", 1).but(demo_pool=None)
    parent = build_procedure("workflow", None, workflow=subprocedure)
    assert get_turns(capture_request(parent), "assistant") == ["Answer: card"]


def test_retrieval_after_the_question_is_overwritten_is_an_error():
    procedure = build_procedure("prose")
    rewriting = make_step("Rephrase.", "problem_text", "problem_text")
    assert get_diagnostic_codes(procedure.but(steps=[rewriting, *procedure.steps])) == [
        "retrieve-input"
    ]


def test_retrieval_in_a_subprocedure_without_the_question_is_an_error():
    subprocedure = make_step(
        "", "summary", "final_answer", mode="workflow", workflow=build_procedure("prose")
    )
    procedure = Procedure(steps=[make_step("Summarize.", "problem_text", "summary"), subprocedure])
    assert get_diagnostic_codes(procedure) == ["retrieve-input"]


@pytest.mark.parametrize(
    ("procedure", "expected"),
    [
        (build_procedure("json", rows=None), "no-demo-pool"),
        (build_procedure("python"), "no-demo-pool"),
        (build_procedure("vote"), "mode-key"),
        (build_procedure("neighbors", None), "mode-key"),
        (build_procedure("constant", None), "mode-key"),
    ],
)
def test_invalid_retrieval_is_diagnosed(procedure, expected):
    assert get_diagnostic_codes(procedure) == [expected]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("pool.csv", "expected a list of rows"),
        ([], "at least 1 item"),
        ([ROWS[0], {"inputs": {"text": "a"}, "answer": 1}], "#2: `inputs` must have a string"),
        ([{"inputs": {"problem_text": "a"}}], "needs `answer`, `reply` or `replies`"),
        ([ROWS[0] | {"label": "card"}], "label"),
    ],
)
def test_invalid_pool_names_the_cause(rows, expected):
    with pytest.raises(InputError, match=expected):
        evoproc.load_procedure(build_procedure("json").to_dict() | {"demo_pool": rows})


def test_reference_to_a_pool_that_is_not_loaded_is_an_error():
    with pytest.raises(ProcedureError, match="is not loaded"):
        build_procedure("json", rows={"digest": "0" * 32})


def test_hash_depends_on_the_pool():
    assert build_procedure("json").hash != build_procedure("json", rows=ROWS[1:]).hash


@pytest.mark.parametrize("name", ["best.json", "best.yaml"])
def test_saved_procedure_holds_its_pool(tmp_path, name):
    procedure = build_procedure("json")
    procedure.save(tmp_path / name)
    assert evoproc.load_procedure(tmp_path / name) == procedure


def test_copied_and_unpickled_procedures_are_equal():
    procedure = build_procedure("json")
    assert copy.deepcopy(procedure) == pickle.loads(pickle.dumps(procedure)) == procedure


def test_candidates_do_not_revalidate_the_pool(monkeypatch):
    procedure = build_procedure("json")
    monkeypatch.setattr(demo_pool, "_ROWS", None)
    candidate = procedure.with_steps(procedure.steps[0].but(mode="prose"))
    evoproc.check(candidate)
    restored = Procedure.model_validate(candidate.to_dict(inline_pools=False))
    assert restored.demo_pool is procedure.demo_pool


def test_neighbors_step_answers_without_a_model():
    model = RecordingModel()
    state = run_procedure(build_procedure("neighbors", 3), "Why this extra fee?", model)
    assert (state["final_answer"], model.requests) == ("fee", [])


def test_neighbors_outvote_the_nearest_row():
    labels = {"apple": "fee", "tart": "card", "now": "card", "soon": "card"}
    rows = [{"inputs": {"problem_text": text}, "answer": label} for text, label in labels.items()]
    answers = [
        run_procedure(build_procedure("neighbors", count, rows), "apple tart now soon")
        for count in (1, 4)
    ]
    assert [state["final_answer"] for state in answers] == ["fee", "card"]


def test_neighbors_confidence_is_lower_for_an_unrelated_question():
    related, unrelated = (
        run_procedure(build_procedure("neighbors", 5), question)["final_answer_confidence"]
        for question in (QUESTION, "zzz")
    )
    assert related > unrelated == 0


def test_neighbors_step_reads_the_answer_from_a_reply():
    rows = [{"inputs": {"problem_text": "A charge"}, "reply": "It is a charge.\nAnswer: fee"}]
    assert run_procedure(build_procedure("neighbors", 1, rows))["final_answer"] == "fee"


def test_neighbors_step_fails_when_only_the_question_is_in_the_pool():
    with pytest.raises(ValueError, match="no retrieved row"):
        run_procedure(build_procedure("neighbors", 1, ROWS[:1]), "Where is my new card?")


def test_voters_of_different_modes_share_one_pool():
    steps = [
        make_step("", "problem_text", "a:answer", mode="constant", constant="refund"),
        make_step("", "problem_text", "b:answer", mode="neighbors", retrieve=1),
        make_step("Classify.", "problem_text", "c:answer", retrieve=2),
        make_step("", "a b c", "final_answer", mode="vote"),
    ]
    assert run_procedure(build_procedure("json").but(steps=steps))["final_answer"] == "card"


def test_demo_keeps_its_own_option_label():
    rows = [{"inputs": {"problem_text": "Pick.\nA. hot\nB. cold"}, "answer": "B"}]
    procedure = build_procedure("prose", 1, rows).but(answer=build_choice_schema("12"))
    request = capture_request(procedure, "Choose.\n1. wet\n2. dry", "Answer: 1")
    assert get_turns(request, "assistant") == ["Answer: B"]


@pytest.mark.parametrize("mode", ["json", "prose", "choice"])
def test_classes_are_listed_once(mode):
    assert str(capture_request(build_procedure(mode, 4)).messages).count("unused") == 1


def test_pool_that_yaml_could_not_load_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setattr("evoproc.procedure.model.saving.MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(InputError, match="save a large demo pool as .json"):
        build_procedure("json").save(tmp_path / "best.yaml")


def test_python_step_shows_retrieved_programs():
    rows = [{"inputs": {"problem_text": "Double 7"}, "replies": {"python": "print(7 * 2)"}}]
    procedure = build_procedure("python", 1, rows).but(answer="gsm")
    request = capture_request(procedure, "Double 4", "print(4 * 2)")
    assert get_turns(request, "assistant") == ["print(7 * 2)"]
