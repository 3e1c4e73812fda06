from xml.etree import ElementTree

import pytest

import evoproc
from tests.analysis.builders import make_search_config
from tests.fakes import make_procedure, make_step


@pytest.fixture(scope="module")
def run(module_directory):
    config = make_search_config(test={"baselines": ["cot", "direct", "few-shot"]})
    return evoproc.evolve(config, module_directory / "run")


def test_a_run_shows_its_champion(cli, run):
    assert cli("show", run.folder).stdout.startswith(run.best.name or "Step 1")


def test_two_names_show_their_diff(cli, run):
    assert "+    demo: What is" in cli("show", run.folder, "cot", "few-shot").stdout


def test_equal_files_have_no_difference(cli, run):
    path = run.folder / "best.json"
    assert cli("show", path, path).stdout == "no difference\n"


def test_rollouts_are_filtered_by_correctness(cli, run):
    correct = run.results.pivot(index="example_id", columns="procedure", values="correct")
    output = cli("show", run.folder, "--right", "cot", "--wrong", "direct", "--limit", 1).stdout
    assert f"Showing 1 of {(correct.cot & ~correct.direct).sum()} matching" in output


def test_a_rollout_shows_its_inputs_prompt_reply_and_outputs(cli, run):
    output = cli("show", run.folder, "cot", "--id", run.rows[0]["example_id"]).stdout
    parts = ("input problem_text: What is", "prompt (user): ", "reply: ", "output final_answer")
    assert [part for part in parts if part not in output] == []


def test_an_unknown_outcome_gets_a_suggestion(cli, run):
    assert "did you mean 'cut_off'" in cli("show", run.folder, "--outcome", "cutoff").stderr


def test_a_procedure_displays_as_its_diagram():
    steps = make_step("<b>\x00", "problem_text", "a"), make_step("Say.", "a", "final_answer")
    svg = evoproc.load_procedure(make_procedure(*steps))._repr_svg_()
    assert "<b>" in "".join(ElementTree.fromstring(svg).itertext())
