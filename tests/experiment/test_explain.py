"""`explain` on simulated procedures whose faults are known."""

import json
import re
from types import SimpleNamespace

import pytest

import evoproc
from benchmarks.explain import REVIEW, STAGES, SimulatedModel, build_procedure, make_questions
from evoproc import estimate_explanation, explain
from evoproc.common.errors import InputError
from evoproc.common.files import write_jsonl


@pytest.fixture(scope="module", autouse=True)
def isolate_module(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVOPROC_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("evoproc.analysis.exports.report", lambda run: None)
        patch.setattr("evoproc.experiment.explain.report", lambda run: None)
        yield


def evaluate_procedure(directory, procedure, model, rows, **options):
    """Return a run whose benchmark is a file, so that `explain` can load it."""
    write_jsonl(directory / "rows.jsonl", rows)
    return evoproc.evaluate(
        procedure, directory / "rows.jsonl", directory / "run", model=model, **options
    )


def list_verdicts(explanation):
    return list(explanation.steps.verdict)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Step 2 is the note, which the last step reads, and Step 3 is the faulty review."""
    model = SimulatedModel(faulty_instruction=REVIEW)
    procedure = build_procedure(review_index=1, note_indices=(1, 2))
    run = evaluate_procedure(
        tmp_path_factory.mktemp("planted"), procedure, model, make_questions(100, 0)
    )
    store_bytes, call_count = (run.folder / "run.sqlite").read_bytes(), model.call_count
    estimate = estimate_explanation(run)["total"]
    explanation = explain(run, model=model)
    return SimpleNamespace(
        run=run,
        explanation=explanation,
        estimate=estimate,
        store_bytes=store_bytes,
        new_call_count=model.call_count - call_count,
    )


def test_only_the_planted_step_is_faulty(planted):
    assert planted.explanation.steps.query("verdict == 'faulty'").step.tolist() == ["Step 3"]


def test_only_the_note_is_reported_as_useless(planted):
    assert re.findall(r"(Step \d) (?:is|may be) useless", str(planted.explanation)) == ["Step 2"]


def test_most_failures_are_attributed_to_the_faulty_step(planted):
    counts = planted.explanation.steps.failure_count
    assert counts[2] > 0.6 * planted.explanation.failures["count"].sum()


def test_a_removal_saves_the_steps_call(planted):
    assert planted.explanation.steps.without_calls_per_question[:4].tolist() == [4] * 4


def test_the_estimate_bounds_the_new_calls(planted):
    assert (
        0 < planted.estimate["min_calls"] <= planted.new_call_count <= planted.estimate["max_calls"]
    )


def test_the_reported_call_count_is_the_models(planted):
    assert planted.explanation.new_call_count == planted.new_call_count


def test_the_runs_store_is_unchanged(planted):
    assert (planted.run.folder / "run.sqlite").read_bytes() == planted.store_bytes


def test_a_repeated_command_prints_json_without_a_model(planted, cli):
    result = cli("explain", planted.run.folder, "--json")
    assert [step["verdict"] for step in json.loads(result.stdout)["steps"]] == list_verdicts(
        planted.explanation
    )


def test_the_text_fits_120_columns(planted):
    assert max(map(len, str(planted.explanation).splitlines())) <= 120


def test_a_variants_rollouts_can_be_shown(planted):
    directory = planted.run.folder / "explain" / planted.explanation.hash
    assert "Step 3: skipped" in evoproc.show(directory, right="without Step 3", wrong="procedure")


def test_the_report_names_the_faulty_step(planted, tmp_path):
    assert "Step 3 is faulty" in evoproc.report(planted.run, out=tmp_path / "r.html").read_text()


def test_a_python_model_must_be_passed_again(planted):
    with pytest.raises(InputError, match="pass it again as `model=`"):
        explain(planted.run, limit=50)


def test_another_model_is_refused(planted):
    with pytest.raises(InputError, match="used the model python:SimulatedModel"):
        explain(planted.run, limit=5, model=TableModel())


def test_changed_data_is_refused(planted):
    with pytest.raises(InputError, match="has changed since the run"):
        explain(planted.run, benchmark=make_questions(100, seed=1))


def test_a_sound_procedure_has_no_step_named(tmp_path):
    model = SimulatedModel()
    run = evaluate_procedure(tmp_path, build_procedure(), model, make_questions(50, 0))
    assert list_verdicts(explain(run, model=model)) == ["helpful", "helpful", "required"]


def test_resampling_finds_a_faulty_step_that_cannot_be_removed(tmp_path):
    model = SimulatedModel(faulty_instruction=STAGES[0])
    run = evaluate_procedure(tmp_path, build_procedure(), model, make_questions(100, 0))
    assert list_verdicts(explain(run, model=model)).index("bottleneck") == 0


class TableModel:
    """The instruction "Wrong below N, by D." answers question k with k + D if k < N, else k."""

    def __init__(self):
        self.call_count = 0

    def complete(self, request):
        self.call_count += 1
        threshold, offset, *_, number = map(int, re.findall(r"\d+", request.messages[-1][1]))
        return evoproc.Completion(f"Answer: {number + offset * (number < threshold)}", 10, 5)


def make_step(threshold, offset, output, inputs=("problem_text",), **keys):
    return {
        "description": f"Wrong below {threshold}, by {offset}.",
        "mode": "prose",
        "inputs": inputs,
        "outputs": [{"name": output, "type": "answer"}],
        **keys,
    }


def make_vote(*names):
    return {"mode": "vote", "inputs": names, "outputs": ["final_answer"]}


ROWS = [{"question": f"Say {number}.", "answer": number} for number in range(40)]
VOTERS = [make_step(20, 100, "a"), make_step(10, 200, "b"), make_step(4, 300, "c")]
CASCADE = {"steps": [*VOTERS[:2], VOTERS[2] | {"when": "a != b"}, make_vote("a", "b", "c")]}


@pytest.fixture(scope="module")
def vote(tmp_path_factory):
    procedure = {"steps": [*VOTERS, make_vote("a", "b", "c")]}
    return explain(
        evaluate_procedure(tmp_path_factory.mktemp("vote"), procedure, TableModel(), ROWS)
    )


def test_a_vote_is_explained_from_stored_replies_alone(vote):
    assert vote.new_call_count == 0


def test_each_voter_has_its_own_accuracy(vote):
    assert vote.steps.voter_accuracy[:3].tolist() == [0.5, 0.75, 0.9]


def test_a_voter_decides_where_the_answer_changes_without_it(vote):
    # A tie goes to the first voter: a wins questions 0 to 9, and b with c wins 10 to 19.
    assert vote.steps.voter_deciding_rate[:3].tolist() == [0.25] * 3


def test_a_votes_failures_say_whether_a_voter_was_correct(vote):
    assert vote.failure_rows == [
        {"step": "Step 4", "evidence": "outvoted a correct answer", "count": 6},
        {"step": None, "evidence": "no voter was correct", "count": 4},
    ]


def test_a_conditional_voter_is_scored_only_where_it_ran(tmp_path):
    run = evaluate_procedure(tmp_path, CASCADE, TableModel(), ROWS)
    voter = explain(run, model=TableModel()).step_rows[2]["voter"]
    assert (voter["n"], voter["accuracy"]) == (20, 0.8)


def test_a_call_that_two_removals_share_is_estimated_once(tmp_path):
    run = evaluate_procedure(tmp_path, CASCADE, TableModel(), ROWS)
    assert estimate_explanation(run)["total"]["calls"] == 20


def test_a_last_step_that_corrupts_every_answer_is_faulty(tmp_path):
    steps = [make_step(0, 0, "draft"), make_step(99, 100, "final_answer", inputs=["draft"])]
    run = evaluate_procedure(tmp_path, {"steps": steps}, TableModel(), ROWS[:12])
    assert list_verdicts(explain(run, model=TableModel()))[1] == "faulty"


def test_a_step_that_feeds_nothing_is_useless(tmp_path):
    steps = [make_step(0, 0, "unread"), make_step(3, 100, "final_answer")]
    run = evaluate_procedure(tmp_path, {"steps": steps}, TableModel(), ROWS[:8])
    assert list_verdicts(explain(run))[0] == "useless"


def test_a_step_that_a_formula_needs_is_required(tmp_path):
    formula = {
        "mode": "formula",
        "formula": "x + 100",
        "inputs": ["x"],
        "outputs": ["final_answer"],
    }
    run = evaluate_procedure(
        tmp_path, {"steps": [make_step(0, 0, "x"), formula]}, TableModel(), ROWS[:8]
    )
    assert list_verdicts(explain(run))[0] == "required"


def test_repeated_questions_are_all_explained(tmp_path):
    procedure = {"steps": [make_step(3, 100, "final_answer", temperature=0.7)]}
    run = evaluate_procedure(tmp_path, procedure, TableModel(), ROWS[:4], repeats=2)
    assert explain(run).n == 8


def test_a_wrong_answer_is_not_attributed_to_the_step_that_copied_it(tmp_path):
    steps = [make_step(3, 100, "draft"), make_step(0, 0, "final_answer", inputs=["draft"])]
    run = evaluate_procedure(tmp_path, {"steps": steps}, TableModel(), ROWS[:8])
    page = evoproc.report(run, out=tmp_path / "report.html").read_text()
    assert re.findall(r"(Step \d)</td><td[^>]*>([a-z ]+)</td><td[^>]*>3<", page) == [
        ("Step 1", "answered wrong")
    ]


def test_a_stored_key_variable_is_not_sent_to_the_default_host(tmp_path, serve, monkeypatch):
    original, default = serve(TableModel()), serve(TableModel())
    monkeypatch.setenv("PRIVATE_KEY", "secret")
    options = {"hosts": [original.url], "api_key_env": "PRIVATE_KEY"}
    run = evaluate_procedure(tmp_path, CASCADE, "ollama:fake", ROWS[18:22], **options)
    monkeypatch.setenv("OLLAMA_HOST", default.url)
    explain(run)
    assert {headers.get("Authorization") for headers in default.headers} == {None}
