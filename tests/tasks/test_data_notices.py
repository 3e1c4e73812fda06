import json

import pytest

import evoproc
from tests.fakes import ConstantModel


@pytest.fixture
def modified_gsm8k(saved, tmp_path, monkeypatch):
    for split in ("train", "test"):
        saved(f"data/gsm8k/{split}.jsonl", json.dumps({"question": split, "answer": "#### 1"}))
    monkeypatch.setenv("EVOPROC_DATA", str(tmp_path / "data"))
    return evoproc.load_benchmark("gsm8k")


def test_modified_file_changes_the_name(modified_gsm8k):
    assert modified_gsm8k.name == "gsm8k (modified)"


def test_reloaded_benchmark_keeps_its_notices(modified_gsm8k):
    notices = evoproc.load_benchmark(modified_gsm8k, task="Add.").notices
    assert [notice.message.split()[0] for notice in notices] == [
        "gsm8k/train.jsonl",
        "gsm8k/test.jsonl",
    ]


def test_hidden_column_is_a_notice_without_the_directory(saved):
    path = saved("q.csv", "question,answer,notes\nq,1,one two three four five six seven eight\n")
    (notice,) = evoproc.load_benchmark(path, split="test").notices
    assert notice.message.startswith("q.csv: the model is not shown the column 'notes'")


def test_numbers_graded_as_text_are_a_notice():
    rows = [{"question": "a", "answer": 1}, {"question": "b", "answer": "none"}]
    (notice,) = evoproc.load_benchmark(rows, split="test").notices
    assert notice.kind == "graded_as_text"


def test_summary_counts_undecided_answers(tmp_path):
    rows = [{"question": f"q{n}", "answer": rf"\sqrt{{{n}}}"} for n in (2, 3)]
    evoproc.evaluate("cot", rows, tmp_path / "run", model=ConstantModel("Answer: 9^{9^{9^9}}"))
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert any(text.startswith("2 distinct answers could not") for text in summary["warnings"])
