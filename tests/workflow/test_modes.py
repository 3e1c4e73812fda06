"""Each mode gives the expected state on the runtime and on unmodified SOE."""

import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import evoproc
from evoproc.procedure.schemas import build_object_schema
from tests.fakes import ScriptedQuery, make_procedure, make_step
from tests.workflow.builders import run_soe_workflow

ASK = make_step("Solve.", "problem_text", "final_answer")
CASCADE = [
    make_step("In prose.", "problem_text", "a:answer", mode="prose"),
    make_step("As a program.", "problem_text", "b:answer", mode="program"),
    make_step("Again.", "problem_text", "c:answer", mode="prose", samples=3, when="a != b"),
    make_step("Vote.", "c a b", "final_answer", mode="vote"),
]
RANGE = build_object_schema({"low": {"type": "number"}, "high": {"type": "number"}})
evoproc.register_tool("length", lambda problem_text: len(problem_text))


def make_answer(number):
    return {"final_answer": str(number), "final_answer_numerical": number}


@pytest.mark.parametrize(
    ("steps", "schema", "replies", "state"),
    [
        ([ASK | {"mode": "prose"}], "gsm", ["So 3 * 4 = 12."], make_answer(12)),
        ([ASK | {"mode": "prose"}], "gsm", ["A dozen.", {"answer": 12}], make_answer(12)),
        ([ASK | {"mode": "prose"}], "arc", ["Answer: (b)"], {"final_answer": "B"}),
        (
            [ASK | {"mode": "prose"}],
            "bool",
            ["No."],
            {"final_answer": "false", "final_answer_bool": False},
        ),
        (
            [ASK | {"mode": "prose"}],
            "general",
            ["It is there.\nAnswer: Oslo"],
            {"final_answer": "Oslo"},
        ),
        ([ASK | {"mode": "python"}], "gsm", ["answer = 2.4\nprint(round(answer))"], make_answer(2)),
        ([ASK | {"mode": "python"}], "gsm", ["answer = 2\nspare = 3"], make_answer(2)),
        (
            [ASK | {"mode": "python"}],
            "gsm",
            ["answer = 2\nspare = 3\nprint('Done')"],
            make_answer(2),
        ),
        ([ASK | {"mode": "python"}], "arc", ["print('Answer:', 'C')"], {"final_answer": "C"}),
        (
            [
                make_step("Find.", "problem_text", "a:number b:number", mode="python"),
                make_step("Add.", "a b", "final_answer", mode="python", inputs_first=True),
            ],
            "gsm",
            ["b, a = 1, 2\nprint(a, b, 9)", "print(a - b)"],
            {"a": 2, "b": 1} | make_answer(1),
        ),
        ([ASK | {"mode": "prose"}], "grid", ["12\n34"], {"final_answer": [[1, 2], [3, 4]]}),
        ([ASK | {"mode": "program"}], "gsm", ["x = 1 / 3\ny = x * 36"], make_answer(12)),
        (
            [ASK | {"mode": "program", "samples": 4}],
            "gsm",
            ["x = 1", "x = 1/0", "x = 2", "x = 4/2"],
            make_answer(2),
        ),
        (
            [ASK | {"samples": 3}],
            "gsm",
            [make_answer(1), make_answer(2), make_answer(2)],
            make_answer(2),
        ),
        ([ASK | {"mode": "tool", "tool": "length"}], "gsm", [], make_answer(11)),
        (
            [ASK | {"mode": "prose", "recompute": True}],
            "gsm",
            ["3 * 4 = 11. Answer: 11"],
            make_answer(12),
        ),
        (
            [ASK | {"mode": "prose", "samples": 3, "accept": "answer >= 0"}],
            "gsm",
            ["-1", "-1", "4"],
            make_answer(4),
        ),
        (
            [
                make_step("One.", "problem_text", "a:answer"),
                make_step("Two.", "problem_text", "b:answer", mode="prose"),
                make_step("", "b a", "final_answer", mode="vote"),
            ],
            RANGE,
            [{"low": 1, "high": 9}, "Up to nine.", {"answer": 9, "low": 2}],
            {"a": 9, "a_details": {"low": 1}, "b": 9, "b_details": {"low": 2}, "low": 2, "high": 9},
        ),
        (
            [
                ASK
                | {
                    "identity": "Be {{ 1 }}.",
                    "demos": [{"inputs": {"problem_text": "1+1"}, "reply": "2"}],
                    "mode": "prose",
                }
            ],
            "gsm",
            ["7"],
            make_answer(7),
        ),
        (
            [
                make_step("Note.", "problem_text", "items", mode="prose"),
                make_step("Solve.", "items", "final_answer"),
            ],
            "gsm",
            ["```json\n{}\n``` <b>", make_answer(1)],
            {"items": "```json\n{}\n``` <b>", **make_answer(1)},
        ),
        (
            [
                make_step("Find.", "problem_text", "a:number b:integer"),
                make_step("", "a b", "c", mode="formula", formula="a / b"),
                make_step("", "c", "final_answer", mode="formula", formula="c * 30"),
            ],
            "gsm",
            [{"a": 0.1, "b": 3}],
            {"a": 0.1, "b": 3, "c": 1 / 30, **make_answer(1)},
        ),
        (CASCADE, "gsm", ["It is 5", "x = 10 / 2"], {"a": 5, "b": 5, **make_answer(5)}),
        (
            CASCADE,
            "gsm",
            ["It is 5", "x = 6", "6", "7", "6"],
            {"a": 5, "b": 6, "c": 6, **make_answer(6)},
        ),
        (
            CASCADE,
            "gsm",
            ["It is 5", "no program", "5", "5", "9"],
            {"a": 5, "c": 5, **make_answer(5)},
        ),
        (
            [
                make_step("Find.", "problem_text", "a"),
                make_step("Mend.", "a", "a b", when="a < 0"),
                make_step("Solve.", "a b", "final_answer"),
            ],
            "gsm",
            [{"a": 1}, make_answer(1)],
            {"a": 1, **make_answer(1)},
        ),
    ],
)
def test_mode_gives_the_expected_state(steps, schema, replies, state):
    direct, exported = ScriptedQuery(*replies), ScriptedQuery(*replies)
    expected = {"problem_text": "{{ 6*7 }} é"} | state
    assert (
        evoproc.run_steps_stateful_minimal(
            make_procedure(*steps), "{{ 6*7 }} é", schema, "m", query_fn=direct
        )
        == expected
    )
    assert len(direct.calls) == len(replies)
    text = evoproc.compile_to_yaml(make_procedure(*steps), schema)
    context = run_soe_workflow(text, "{{ 6*7 }} é", evoproc.make_call_llm("m", query_fn=exported))
    assert evoproc.state_from_context(yaml.safe_load(text), context) == expected
    assert exported.calls == direct.calls


def test_identical_sampling_steps_draw_different_samples():
    steps = [
        make_step("Solve.", "problem_text", f"{name}:answer", mode="prose", temperature=0.7)
        for name in "ab"
    ]
    replies = ScriptedQuery("1", "2")
    evoproc.run_steps_stateful_minimal(
        make_procedure(*steps, make_step("", "a b", "final_answer", mode="vote")),
        "q",
        "gsm",
        "m",
        query_fn=replies,
    )
    (prompt, _, _, seed), (same_prompt, _, _, other_seed) = replies.calls
    assert (same_prompt, other_seed == seed) == (prompt, False)


def test_vote_without_any_answer_is_an_error():
    with pytest.raises(ValueError, match="Step 4.*no answer to vote on"):
        evoproc.run_steps_stateful_minimal(
            make_procedure(*CASCADE), "q", "gsm", "m", query_fn=ScriptedQuery(*[""] * 5)
        )


def test_unknown_tool_is_an_error():
    with pytest.raises(RuntimeError, match="no tool named 'nope'"):
        evoproc.run_steps_stateful_minimal(
            make_procedure(ASK | {"mode": "tool", "tool": "nope"}),
            "q",
            "gsm",
            "m",
            query_fn=ScriptedQuery(),
        )


def test_failed_tool_node_on_unmodified_soe_gives_no_state():
    config = evoproc.compile_procedure(make_procedure(ASK | {"mode": "program"}))
    context = run_soe_workflow(
        config, "q", evoproc.make_call_llm("m", query_fn=ScriptedQuery("x = 1 / 0"))
    )
    assert "PROCEDURE_FAILED" in context["__operational__"]["signals"]
    with pytest.raises(RuntimeError, match="Step 1: division by zero"):
        evoproc.state_from_context(config, context)


_SPECIAL_TOKENS = st.lists(
    st.sampled_from(
        [
            "{{ 6*7 }}",
            "{% endraw %}",
            "{#",
            "'",
            '"',
            "\\",
            "\r\n",
            "\n",
            "}}",
            "é",
            "😀",
            "\x85",
            " x",
        ]
    )
)


@given(st.booleans(), _SPECIAL_TOKENS.map("".join), _SPECIAL_TOKENS.map("".join))
def test_text_reaches_any_call_llm_unchanged(inputs_first, text, name):
    name += "v"
    first = {"stepDescription": f"Say {text}", "inputs": ["problem_text"], "output": [name]}
    last = {
        "stepDescription": f"{text}.",
        "inputs": [{"name": name, "description": text}, "problem_text"],
        "output": ["final_answer"],
        "inputs_first": inputs_first,
    }
    replies, prompts = ScriptedQuery({name: text}, make_answer(1)), []
    evoproc.run_steps_stateful_minimal(
        make_procedure(first, last), text, "gsm", "m", query_fn=replies
    )

    def call_llm(prompt, config):
        prompts.append(json.JSONDecoder().raw_decode(prompt)[0]["prompt"])
        return replies.replies[len(prompts) - 1]

    run_soe_workflow(evoproc.compile_to_yaml(make_procedure(first, last)), text, call_llm)
    assert prompts == [prompt for prompt, *_ in replies.calls]
    assert f"Say {text}" in prompts[0]


def test_exported_json_steps_run_without_evoproc(cli, tmp_path):
    (tmp_path / "p.json").write_text(
        json.dumps(
            make_procedure(
                make_step("Find.", "problem_text", "a"), make_step("Say.", "a", "final_answer")
            )
        )
    )
    script = """
import sys, soe
from soe.local_backends import create_in_memory_backends
replies = ['{"a": 4}', '{"final_answer": "4", "final_answer_numerical": 4}']
backends = create_in_memory_backends()
_, broadcast = soe.create_all_nodes(backends, lambda prompt, config: replies.pop(0))
state = {"problem_text": "q"}
run = soe.orchestrate(sys.stdin.read(), "procedure", ["START"], state, backends, broadcast)
print(backends.context.get_context(run)["answer"][-1], "evoproc" in sys.modules)
"""
    compiled = cli("compile", tmp_path / "p.json", "--answer", "gsm").stdout
    process = subprocess.run(
        [sys.executable, "-c", script], input=compiled, capture_output=True, text=True, check=True
    )
    assert process.stdout.strip() == f"{make_answer(4)} False"


def test_procedure_runs_in_a_child_node_of_a_user_workflow():
    config = evoproc.compile_procedure(make_procedure(*CASCADE))
    child = {
        "node_type": "child",
        "event_triggers": ["START"],
        "child_workflow_name": "procedure",
        "child_initial_signals": ["START"],
    }
    child |= {
        "input_fields": ["problem_text"],
        "signals_to_parent": ["DONE"],
        "context_updates_to_parent": ["answer"],
    }
    after = {
        "node_type": "llm",
        "event_triggers": ["DONE"],
        "prompt": "Praise {{ context.answer.final_answer }}",
        "output_field": "praise",
    }
    config["workflows"]["mine"] = {"solve": child, "after": after}
    replies = ScriptedQuery("5", "x = 5", {"praise": "Fine."})
    context = run_soe_workflow(config, "q", evoproc.make_call_llm("m", query_fn=replies), "mine")
    assert context["answer"] == [make_answer(5)]
    assert "Praise 5" in replies.calls[-1][0]


@pytest.mark.parametrize(
    ("schema", "words"),
    [("gsm", "the final answer"), ("arc", "the label of the right option"), ("bool", "yes or no")],
)
def test_prose_prompt_says_how_to_state_the_answer(schema, words):
    prompt = evoproc.create_execution_prompt(
        ASK | {"mode": "prose"}, {"problem_text": "q"}, evoproc.get_schema(schema)
    )
    assert f'give {words} after "Answer:"' in prompt


def test_inputs_first_puts_the_instruction_last_in_the_demos_too():
    demo = {"inputs": {"problem_text": "1 + 1?"}, "reply": "print(2)"}
    step = ASK | {"mode": "python", "inputs_first": True, "demos": [demo]}
    prompt = evoproc.create_execution_prompt(step, {"problem_text": "2 + 2?"})
    assert prompt.startswith("User: 1 + 1?\n\nSolve.\n")
    assert "User: 2 + 2?\n\nSolve.\n" in prompt
