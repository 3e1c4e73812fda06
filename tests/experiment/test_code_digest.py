import functools
import importlib
import operator
import os
import subprocess
import sys

import pytest

from evoproc.common.code_digest import digest_code

SOURCE = """
import time
from digest_helpers import normalise

STARTED = time.time()
TOLERANCE = 0.1
ALIASES = {"one": 1}
ALIASES.update(two=2)
calls = []

def parse(text):
    return ALIASES.get(text, text)

def score(prediction, target):
    calls.append(time.time() - STARTED)  # a log
    result = abs(parse(normalise(prediction)) - target)
    return result < TOLERANCE

if __name__ == "__main__":
    result = dict(budget=100)
"""
HELPERS = "def normalise(text):\n    return text.strip()\n"


@pytest.fixture
def load_scorer(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def load_edited(old="", new=""):
        (tmp_path / "digest_helpers.py").write_text(HELPERS.replace(old, new))
        (tmp_path / "scorer.py").write_text(SOURCE.replace(old, new))
        importlib.invalidate_caches()
        namespace = {"__name__": "scorer"}
        exec(compile(SOURCE.replace(old, new), tmp_path / "scorer.py", "exec"), namespace)
        return namespace["score"]

    yield load_edited
    sys.modules.pop("digest_helpers", None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("result <", "result <="),
        ("0.1", "0.25"),
        ('"one": 1', '"one": 11'),
        ("two=2", "two=22"),
        ("get(text, text)", "get(text)"),
        ("strip()", "strip().lower()"),
    ],
)
def test_digest_changes_with_code_that_the_function_depends_on(load_scorer, old, new):
    assert digest_code(load_scorer()) != digest_code(load_scorer(old, new))


@pytest.mark.parametrize(
    ("old", "new"), [("# a log", "# a record"), ("budget=100", "budget=2000"), ("\n\n", "\n\n\n")]
)
def test_digest_ignores_comments_layout_and_unrelated_code(load_scorer, old, new):
    assert digest_code(load_scorer()) == digest_code(load_scorer(old, new))


def make_closure(tolerance):
    call_count = 0

    def score(prediction, target):
        nonlocal call_count
        call_count += 1
        return abs(prediction - target) < tolerance

    return score


class Comparator:
    def __init__(self, tolerance):
        self.tolerance, self.call_count = tolerance, 0

    def __call__(self, prediction, target):
        self.call_count += 1
        return abs(prediction - target) < self.tolerance


def is_close(prediction, target, tolerance):
    return abs(prediction - target) < tolerance


def define_without_source(tolerance):
    namespace = {}
    exec(f"def score(a, b): return abs(a - b) < {tolerance}", namespace)
    return namespace["score"]


FACTORIES = [
    make_closure,
    Comparator,
    define_without_source,
    lambda tolerance: Comparator(tolerance).__call__,
    lambda tolerance: functools.partial(is_close, tolerance=tolerance),
    lambda tolerance: functools.cache(make_closure(tolerance)),
]


@pytest.mark.parametrize("make_scorer", FACTORIES)
def test_digest_changes_with_a_captured_constant(make_scorer):
    assert digest_code(make_scorer(0.1)) != digest_code(make_scorer(0.2))


@pytest.mark.parametrize("make_scorer", FACTORIES)
def test_digest_ignores_state_that_a_call_updates(make_scorer):
    used_scorer = make_scorer(0.1)
    used_scorer(1, 2)
    assert digest_code(used_scorer) == digest_code(make_scorer(0.1))


def test_digest_accepts_a_closure_variable_that_is_not_assigned_yet():
    def score(prediction, target):
        return abs(prediction - target) < tolerance

    unassigned_digest = digest_code(score)
    tolerance = 0.1
    assert digest_code(score) != unassigned_digest


def test_digest_distinguishes_built_in_functions():
    assert digest_code(operator.eq) != digest_code(operator.ne)


def test_digest_is_equal_in_every_process(load_scorer, tmp_path):
    load_scorer()
    script = (
        "import scorer; from evoproc.common.code_digest import digest_code;"
        " print(digest_code(scorer.score))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1
