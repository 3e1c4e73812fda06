"""Evolving a user's SOE config."""

import json
import re

import pytest
import soe
import yaml
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import Environment, meta
from soe.local_backends import create_in_memory_backends

import evoproc
from evoproc import Completion
from evoproc.common.seeds import derive_rng
from evoproc.procedure.soe_format import templates
from tests.fakes import Adder, run_on_plain_soe
from tests.search.helpers import run_short_search

PLANTED = "Add the numbers with care."
PROMPT = """Say what comes of it.
{% if context.notes %}{{ context.notes }}{% endif %}
{{ context.problem_text }}"""
USER_CONFIG = {
    "workflows": {
        "main": {
            "Note": {
                "node_type": "llm",
                "event_triggers": ["START"],
                "prompt": "Note the numbers in: {{ context.problem_text }}",
                "identity": "clerk",
                "output_field": "notes",
                "event_emissions": [{"signal_name": "NOTED"}],
            },
            "Solve": {
                "node_type": "llm",
                "event_triggers": ["NOTED"],
                "prompt": PROMPT,
                "output_field": "final_answer",
            },
        }
    },
    "identities": {"clerk": "You keep short notes."},
}


def get_wiring(config):
    nodes = config["workflows"]["main"]
    return {name: node | {"prompt": None} for name, node in nodes.items()}


def test_a_planted_instruction_is_found_and_the_champion_runs_on_unmodified_soe(tmp_path):
    model = Adder(lambda request, mode: 1 if PLANTED in request.messages[-1][1] else 0.3)
    run = run_short_search(tmp_path, model, calls=900, start=[USER_CONFIG])
    assert run.results.groupby("procedure").correct.mean()["best"] == 1
    champion = yaml.safe_load((tmp_path / "best.yaml").read_text())
    assert get_wiring(champion) == get_wiring(USER_CONFIG)
    assert evoproc.load_procedure(tmp_path / "best.json").hash == run.best.hash

    def call_llm(prompt, node):  # it knows nothing of evoproc
        return json.dumps(
            {node["output_field"]: PLANTED in json.JSONDecoder().raw_decode(prompt)[0]["prompt"]}
        )

    backends = create_in_memory_backends()
    _, broadcast = soe.create_all_nodes(backends, call_llm)
    done = soe.orchestrate(champion, "main", ["START"], {"problem_text": "q"}, backends, broadcast)
    assert backends.context.get_context(done)["final_answer"] == [True]


def test_where_a_vote_wins_the_champion_is_a_cascade_that_runs_on_unmodified_soe(tmp_path):
    model = Adder(lambda request, mode: 0.6)
    run = run_short_search(
        tmp_path, model, calls=900, start=[USER_CONFIG], search={"max_calls_per_question": 12}
    )
    assert sum(bool(step.soe) for step in run.best.steps) >= 3
    champion = yaml.safe_load((tmp_path / "best.yaml").read_text())
    for row in run.rollouts("best")[:5]:
        state = run_on_plain_soe(champion, row["question"], model, seed=0)
        assert state["final_answer_numerical"] == row["prediction"]


class TemplateWriter(Adder):
    """It writes Jinja wherever it can."""

    def complete(self, request):
        if not request.schema:
            return super().complete(request)
        reply = json.loads(super().complete(request).text)
        for name in {"instruction", "notes"} & set(reply):
            reply[name] = "Use {{ 191 * 7 }} and {% endraw %} here."
        return Completion(json.dumps(reply), 50, 10)


@pytest.mark.parametrize("operator", ["node-reflect", "node-demos"])
def test_what_a_model_wrote_is_never_a_template(operator, tmp_path):
    weights = dict.fromkeys(["node-reflect", "node-demos"], 0)
    model = TemplateWriter(lambda request, mode: 0.5)
    run = run_short_search(
        tmp_path,
        model,
        calls=150,
        start=[USER_CONFIG],
        search={"operators": weights | {operator: 1}},
    )
    configs = [
        procedure.soe_config for procedure in run.procedures.values() if procedure.soe_config
    ]
    assert len(configs) > 1
    for config in configs:
        for _, node in config.iterate_nodes():
            assert "1337" not in Environment().from_string(node["prompt"]).render(context={})
            assert re.search(r"\{\{ context.problem_text \}\}$", node["prompt"])


def test_no_question_scores_a_workflow_that_has_it_as_a_demo(tmp_path):
    weights = {"node-reflect": 0}
    run = run_short_search(
        tmp_path,
        Adder(lambda *_: 0.5),
        calls=200,
        start=[USER_CONFIG],
        search={"operators": weights},
    )
    shown = {
        key: {demo.source for demo in procedure.demos} for key, procedure in run.procedures.items()
    }
    scored = run.select("SELECT hash, example_id FROM rollouts WHERE split = 'train'")
    assert any(shown[row["hash"]] for row in scored)
    assert not any(row["example_id"] in shown[row["hash"]] for row in scored)


@given(
    st.lists(st.sampled_from([*"ab {}%#\n'-", "{{ x }}", "{% if y %}z{% endif %}"])),
    st.integers(0, 99),
)
def test_a_new_instruction_keeps_a_templates_variables(pieces, seed):
    template = PROMPT[: derive_rng(seed).choice((0, 22))] + "{{ context.problem_text }}"
    changed = templates.replace_instruction(template, "".join(pieces))
    if changed is not None:
        assert meta.find_undeclared_variables(Environment().parse(changed)) == {"context"}
        assert "Q?" in Environment().from_string(changed).render(context={"problem_text": "Q?"})


def test_the_search_gives_a_step_the_configs_tools(tmp_path):
    def get_accuracy(request, mode):
        return 1 if "Use a tool" in request.messages[-1][1] else 0.3

    run = run_short_search(tmp_path, Adder(get_accuracy), calls=700, tools=["calculator"])
    assert run.best.tool_names == ["calculator"]


@given(st.lists(st.sampled_from([*"a {}%#-\r\n'\\", "raw"])).map("".join))
def test_a_literal_renders_as_its_text(text):
    assert (
        Environment().from_string(templates.escape_template_text(text) + "{{ 1 }}").render()
        == text + "1"
    )
