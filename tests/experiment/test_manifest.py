"""The resume check, also on the manifests of earlier releases."""

import contextlib
import shutil

import pytest

import evoproc
from evoproc.common.errors import InputError
from evoproc.store.database import Store
from tests.fakes import Adder, make_procedure, make_step, make_sums, make_worked_sums
from tests.store.test_database import FIXTURES

# The manifest keys that release 0.1.0 did not write for `eval`.
KEYS_AFTER_FORMAT_1 = (
    "sample models prompts code model.price benchmark.task benchmark.labels"
    " benchmark.derived_schema"
).split()

TWO_STEPS = make_procedure(
    make_step("Take notes.", "problem_text", "notes"),
    make_step("Answer.", "problem_text notes", "final_answer"),
)
# Configs of the fixtures `run-format-N`. The training data of an older search is not compared.
CONFIGS = {
    1: {
        "benchmark": {"train": make_worked_sums(40), "test": make_worked_sums(4, start=100)},
        "budget": {"calls": 110},
        "seed": 1,
    },
    2: {
        "benchmark": {"train": make_sums(40), "test": make_sums(4, start=100)},
        "budget": {"calls": 50},
        "search": {"block": 2},
        "test": {"baselines": ["cot"]},
    },
    3: {
        "benchmark": {"train": make_worked_sums(24), "test": make_sums(4, start=1000)},
        "start": [TWO_STEPS | {"name": "mine"}],
        "budget": {"calls": 110},
        "test": {"baselines": ["cot"]},
    },
}


def run_eval(directory, **options):
    return evoproc.evaluate("cot", make_sums(4), directory / "run", model=Adder(), **options)


def edit_manifest(directory, expression, **meta):
    with contextlib.closing(Store(directory / "run" / "run.sqlite")) as store:
        store.select(f"UPDATE meta SET value = {expression} WHERE key = 'manifest'")
        store.set_meta(**meta)


@pytest.fixture
def unfinished_format_1_eval(tmp_path):
    run_eval(tmp_path)
    paths = ", ".join(f"'$.{key}'" for key in KEYS_AFTER_FORMAT_1)
    edit_manifest(tmp_path, f"json_remove(value, {paths})", finished=False)
    return tmp_path


def test_an_unfinished_eval_of_format_1_resumes(unfinished_format_1_eval):
    assert run_eval(unfinished_format_1_eval).summary["finished"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample": 2}, "sample was None, and is now 2"),
        ({"price": {"input": 1, "output": 1}}, "model > price was None"),
    ],
)
def test_a_key_that_the_stored_run_lacks_is_compared(unfinished_format_1_eval, options, message):
    with pytest.raises(InputError, match=message):
        run_eval(unfinished_format_1_eval, **options)


def test_a_key_that_only_the_stored_run_has_is_compared(tmp_path):
    run_eval(tmp_path)
    edit_manifest(tmp_path, "json_set(value, '$.future_key', 3)")
    with pytest.raises(InputError, match="future_key was 3, and is now None"):
        run_eval(tmp_path)


def test_another_command_is_reported_as_the_only_difference(tmp_path):
    shutil.copytree(FIXTURES / "run-format-3", tmp_path / "run")
    with pytest.raises(InputError, match=r"--out:\n  command was evolve, and is now eval$"):
        run_eval(tmp_path)


@pytest.fixture
def repeat_fixture(tmp_path):
    """Repeats the command that made the fixture `run-format-VERSION`, with `overrides`."""

    def repeat_command(version, **overrides):
        directory = shutil.copytree(FIXTURES / f"run-format-{version}", tmp_path / "run")
        config = CONFIGS[version] | {"model": Adder()}
        return evoproc.evolve(config, directory, **overrides)

    return repeat_command


@pytest.mark.parametrize("version", CONFIGS)
def test_a_finished_search_of_an_earlier_release_is_returned(repeat_fixture, version):
    expected = evoproc.load_run(FIXTURES / f"run-format-{version}").rows
    assert repeat_fixture(version).rows == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"seed": 1}, "seed was 0"),
        ({"search": {"structure": "fixed"}}, "search > structure was free, and is now fixed"),
        ({"test": {"front": True}}, "test > front was False, and is now True"),
    ],
)
def test_a_finished_search_of_an_earlier_release_refuses_a_change(
    repeat_fixture, overrides, message
):
    with pytest.raises(InputError, match=message):
        repeat_fixture(2, **overrides)
