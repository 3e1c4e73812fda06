import json

import pytest

import evoproc
from tests.fakes import ConstantModel


def test_tasks_have_equal_weights_and_partial_credit(saved, tmp_path):
    for name, outputs in {"a": [1, 2], "b": [2]}.items():
        pairs = [{"input": [[n]], "output": [[cell]]} for n, cell in enumerate(outputs)]
        task = {"train": [{"input": [[len(pairs)]], "output": [[0]]}], "test": pairs}
        saved(f"tasks/{name}.json", json.dumps(task))
    evoproc.evaluate("cot", tmp_path / "tasks", tmp_path / "run", model=ConstantModel("[[1]]"))
    assert evoproc.compare(tmp_path / "run").scores[0]["accuracy"] == pytest.approx(0.25)
