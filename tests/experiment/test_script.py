import importlib
import json
import subprocess
import sys

import pytest

import evoproc
from evoproc import get_schema
from evoproc import run_steps_stateful_minimal as run
from evoproc.query_backends.ollama import query
from tests.fakes import ScriptedQuery, make_procedure, make_step

GSM = get_schema("gsm")
FIVE = {"final_answer": "5", "final_answer_numerical": 5}
ADD = make_procedure(
    make_step("Extract both.", "problem_text", "a b"), make_step("Add them.", "a b", "final_answer")
)


@pytest.fixture(scope="module")
def addition():
    """The state and the calls of a run of `ADD` whose replies have undeclared keys."""
    query_fn = ScriptedQuery({"a": 2, "b": 3, "stray": 1}, FIVE | {"a": 99})
    return run(ADD, "two and three", GSM, "m", query_fn=query_fn, seed=7), query_fn.calls


def test_state_keeps_only_declared_outputs(addition):
    state, _ = addition
    assert state == {"problem_text": "two and three", "a": 2, "b": 3, **FIVE}


def test_query_fn_gets_the_prompt_model_schema_and_seed(addition):
    _, calls = addition
    prompt = evoproc.create_execution_prompt(ADD["steps"][0], {"problem_text": "two and three"})
    assert calls[0] == (prompt, "m", evoproc.create_output_schema(ADD["steps"][0]), 7)


def test_last_step_gets_the_answer_schema(addition):
    _, calls = addition
    assert calls[1][2] == GSM


def test_prompt_has_only_declared_inputs(addition):
    _, (_, (prompt, *_)) = addition
    assert "a: 2\nb: 3" in prompt
    assert "two and three" not in prompt


@pytest.mark.parametrize("model", [None, {"any": "value"}])
def test_query_fn_gets_any_model_value_unchanged(model):
    query_fn = ScriptedQuery({"a": 2, "b": 3}, FIVE)
    run(ADD, "q", GSM, model, query_fn=query_fn)
    assert query_fn.calls[0][1] is model


def test_the_last_step_in_the_list_answers_whatever_its_id():
    swapped = {"steps": [ADD["steps"][0] | {"id": 9}, ADD["steps"][1] | {"id": 1}]}
    assert (
        run(swapped, "q", GSM, "m", query_fn=ScriptedQuery({"a": 2, "b": 3}, FIVE))["final_answer"]
        == "5"
    )


@pytest.mark.parametrize(
    ("replies", "error", "pattern"),
    [
        (["not json"], ValueError, "Step 1.*not valid JSON"),
        (["[1]"], ValueError, "Step 1.*not a JSON object"),
        (['{"a": NaN, "b": 1}'], ValueError, "Step 1.*finite"),
        (['{"a": 1e999, "b": 1}'], ValueError, "Step 1.*finite"),
        (["[" * 100_000], ValueError, "Step 1.*nested"),
        ([{"a": [1], "b": 1}], ValueError, "Step 1.*'a' breaks"),
        ([{"a": 1}], RuntimeError, "Step 1.*'b'"),
        ([{"a": 1, "b": 1}, FIVE | {"confidence": 7}], ValueError, "Step 2.*'confidence'"),
        ([{"a": 1, "b": 1}, FIVE | {"final_answer_numerical": "5"}], ValueError, "Step 2"),
    ],
)
def test_bad_replies_name_their_step(replies, error, pattern):
    with pytest.raises(error, match=pattern):
        run(ADD, "q", GSM, "m", query_fn=ScriptedQuery(*replies))


def test_an_input_without_a_producer_fails_before_any_call():
    broken = make_procedure(ADD["steps"][0], make_step("Add.", "a c", "final_answer"))
    with pytest.raises(RuntimeError, match="Step 2.*'c'"):
        run(broken, "q", GSM, "m", query_fn=ScriptedQuery())


def test_lenient_run_leaves_a_missing_output_unset():
    query_fn = ScriptedQuery({"a": 1, "b": 1}, {"final_answer": "2"})
    state = run(ADD, "q", GSM, "m", query_fn=query_fn, strict_missing=False)
    assert "final_answer_numerical" not in state


def test_lenient_run_fails_when_a_step_needs_the_missing_output():
    with pytest.raises(RuntimeError, match="Step 2.*'b'"):
        run(ADD, "q", GSM, "m", query_fn=ScriptedQuery({"a": 1}), strict_missing=False)


@pytest.mark.parametrize(
    "error", [ValueError("mine"), ConnectionError("down"), KeyboardInterrupt()]
)
def test_an_error_of_query_fn_propagates_unchanged(error):
    def raise_error(*_):
        raise error

    with pytest.raises(type(error)) as caught:
        run(ADD, "q", GSM, "m", query_fn=raise_error)
    assert caught.value is error


def test_values_keep_fences_think_tags_and_types():
    values = {"a": "<think>x</think> ```json\n{}\n```", "b": "007"}
    state = run(
        ADD,
        "q",
        GSM,
        "m",
        query_fn=ScriptedQuery(values, f"<think>hm</think>```json\n{json.dumps(FIVE)}\n```"),
    )
    assert state == {"problem_text": "q"} | values | FIVE


def test_print_bool_prints_inputs_and_outputs(capsys):
    run(ADD, "q", GSM, "m", query_fn=ScriptedQuery({"a": 2, "b": 3}, FIVE), print_bool=True)
    assert (
        "Step 2 inputs: {'a': 2, 'b': 3}\nStep 2 outputs: {'final_answer'"
        in capsys.readouterr().out
    )


def test_a_long_procedure_does_not_overflow_the_stack():
    middle = [make_step("Count.", f"n{i}", f"n{i + 1}") for i in range(400)]
    procedure = make_procedure(
        make_step("Start.", "problem_text", "n0"),
        *middle,
        make_step("End.", "n400", "final_answer"),
    )
    assert (
        run(
            procedure,
            "q",
            GSM,
            "m",
            query_fn=ScriptedQuery(*({f"n{i}": i} for i in range(401)), FIVE),
        )["n400"]
        == 400
    )


def test_the_default_backend_is_ollama(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    procedure = make_procedure(make_step("Add.", "problem_text", "final_answer"))
    run(procedure, "What is 2 plus 3?", GSM, "fake")
    assert [body["options"]["seed"] for body in server.bodies] == [1234]


def test_query_returns_ollamas_reply(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    assert query("What is 2 plus 3?", "fake").startswith("Adding gives")


def test_published_procedures_load_and_run(data):
    def fill_schema(prompt, model, fmt, seed):
        return json.dumps(
            {
                name: "1" if fmt["properties"][name]["type"] == "string" else 1
                for name in fmt["required"]
            }
        )

    files = sorted((data / "procedures").glob("*.json"))
    assert [
        run(file, "q", GSM, "m", query_fn=fill_schema)["final_answer_numerical"] for file in files
    ] == [1, 1]


@pytest.mark.parametrize("module", ["runners", "prompts", "schemas", "query_backends.ollama"])
def test_the_specifications_import_paths_give_the_same_objects(module):
    alias, original = (
        importlib.import_module(f"{package}.{module}")
        for package in ("evoproc_procedures", "evoproc")
    )
    assert alias.__all__
    assert all(getattr(alias, name) is getattr(original, name) for name in alias.__all__)


def test_importing_loads_nothing_heavy():
    code = "import sys; from evoproc import run_steps_stateful_minimal; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "soe" in loaded
    assert not {
        "ollama",
        "httpx",
        "numpy",
        "pandas",
        "scipy",
        "matplotlib",
        "openvino",
        "torch",
    } & set(loaded)


def test_every_export_exists():
    assert all(callable(getattr(evoproc, name)) for name in evoproc.__all__)


CONSTANT = make_procedure(
    make_step("", "problem_text", "final_answer", mode="constant", constant="5")
)


def test_a_procedure_without_calls_opens_no_model():
    assert run(CONSTANT, "q", GSM, "local:/no/such/model")["final_answer_numerical"] == 5


def test_solve_many_opens_no_model_for_a_procedure_without_calls():
    table = evoproc.solve_many(CONSTANT, ["a", "b"], model="local:/no/such/model")
    assert list(table.final_answer) == ["5", "5"]
