"""The direct execution of compiled nodes, and named inputs."""

import json
import threading

import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.models.functions import FunctionModel
from evoproc.procedure.schemas import get_schema
from evoproc.workflow.execution import Workflow
from evoproc.workflow.nodes.soe_compat import Envelope
from evoproc.workflow.step_executor import StepExecutor
from tests.fakes import ConstantModel, ScriptedQuery, make_procedure, make_step, run_on_plain_soe
from tests.workflow.builders import run_soe_workflow

FIVE = {"final_answer": "5", "final_answer_numerical": 5}
SOLVE = make_step("Solve.", "problem_text", "final_answer")
READS_CONTEXT = make_procedure(make_step("Solve.", "context", "final_answer")) | {
    "inputs": ["context", "question"]
}
PROBLEM = {"context": "Ann has 5.", "question": "How many?"}


def run_workflow(procedure, problem, query):
    workflow = Workflow(evoproc.load_procedure(procedure), get_schema("gsm"))
    model = FunctionModel(query, "")
    return workflow.run(problem, StepExecutor({None: model}))


def test_subprocedure_in_a_loop_needs_no_envelope(monkeypatch):
    monkeypatch.delattr(Envelope, "from_text")
    step = SOLVE | {"mode": "workflow", "workflow": make_procedure(SOLVE), "repeat": 2}
    execution = run_workflow(make_procedure(step), "q", ScriptedQuery(FIVE, FIVE))
    assert execution.state["final_answer"] == "5"


def test_long_procedure_stays_on_the_calling_thread():
    threads = set()

    def query(*arguments):
        threads.add(threading.current_thread())
        return json.dumps(FIVE | {"n": 1})

    counters = [make_step("Count.", "n", "n:number") for _ in range(300)]
    first, last = make_step("Go.", "problem_text", "n:number"), make_step("", "n", "final_answer")
    run_workflow(make_procedure(first, *counters, last | {"stepDescription": "Say."}), "q", query)
    assert threads == {threading.current_thread()}


def test_object_reaches_a_subprocedure_in_the_key_order_of_unmodified_soe():
    procedure = make_procedure(
        make_step("List.", "problem_text", "facts:object"),
        make_step("", "facts", "final_answer", mode="workflow", workflow=make_procedure(SOLVE)),
    )
    direct, exported = (ScriptedQuery({"facts": {"b": 1, "a": 2}}, FIVE) for _ in range(2))
    run_workflow(procedure, "q", direct)
    run_on_plain_soe(evoproc.compile_procedure(procedure), "q", "m", query_fn=exported)
    assert direct.calls[-1][0] == exported.calls[-1][0]


def test_step_reads_only_its_named_input():
    query = ScriptedQuery(FIVE)
    run_workflow(READS_CONTEXT, PROBLEM, query)
    assert query.calls[0][0].endswith("\ncontext: Ann has 5.")


def test_missing_named_input_is_an_error():
    with pytest.raises(InputError, match="reads the input 'context'"):
        run_workflow(READS_CONTEXT, "How many?", ScriptedQuery())


def test_named_inputs_give_the_same_state_on_unmodified_soe():
    expected = run_workflow(READS_CONTEXT, PROBLEM, ScriptedQuery(FIVE)).state
    config = evoproc.compile_procedure(READS_CONTEXT)
    call_llm = evoproc.make_call_llm("m", query_fn=ScriptedQuery(FIVE))
    context = run_soe_workflow(config, expected["problem_text"], call_llm, problem_inputs=PROBLEM)
    assert evoproc.state_from_context(config, context) == expected


def test_exported_config_receives_the_named_inputs():
    exported = evoproc.load_procedure(evoproc.compile_procedure(READS_CONTEXT))
    query = ScriptedQuery(FIVE)
    run_workflow(exported.but(inputs=list(PROBLEM)), PROBLEM, query)
    assert query.calls[0][0].endswith("\ncontext: Ann has 5.")


@pytest.mark.parametrize(
    "fields", ['"final_answer_numerical": true', '"final_answer_numerical": 5, "confidence": 2']
)
def test_output_that_violates_its_schema_fails_the_step(fields):
    model = ConstantModel(f'{{"final_answer": "5", {fields}}}')
    failure = evoproc.solve(make_procedure(SOLVE), "q", model=model).failure
    assert "breaks its schema" in str(failure)
