import contextlib
import json
import shutil
import sqlite3
from pathlib import Path
from types import SimpleNamespace

import pytest

import evoproc
from evoproc.common.errors import StoreError
from evoproc.store import migrations, queries
from evoproc.store.database import Store

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIXTURE_VERSIONS = sorted(int(path.name.split("-")[-1]) for path in FIXTURES.glob("run-format-*"))


def read_pragma(store, name):
    return store.select(f"PRAGMA {name}")[0][name]


def read_summary(run):
    return json.loads((run.folder / "summary.json").read_text())


def test_metadata_round_trips_as_json():
    store = Store(None)
    store.set_meta(config={"start": [1, {"é": None}]})
    assert dict(store.meta) == {"config": {"start": [1, {"é": None}]}}


@pytest.mark.parametrize(("replace", "expected"), [(False, 1), (True, 2)])
def test_an_existing_row_is_kept_unless_replace_is_set(replace, expected):
    store = Store(None)
    store.set_meta(earlier_tests=1)
    store.insert_rows("meta", {"key": "earlier_tests", "value": 2}, replace=replace)
    assert store.meta["earlier_tests"] == expected


def test_call_details_are_json_or_null():
    store = Store(None)
    store.insert_rows("calls", {"key": "a", "details": {"A": -0.5}}, {"key": "b", "details": None})
    rows = store.select("SELECT details, details IS NULL AS is_null FROM calls ORDER BY key")
    assert rows == [{"details": {"A": -0.5}, "is_null": 0}, {"details": None, "is_null": 1}]


def test_each_format_has_a_fixture():
    assert list(range(1, migrations.FORMAT_VERSION + 1)) == FIXTURE_VERSIONS


@pytest.fixture(params=FIXTURE_VERSIONS)
def fixture_directory(request, tmp_path):
    return shutil.copytree(FIXTURES / f"run-format-{request.param}", tmp_path / "run")


@pytest.fixture(params=["read-only", "migrated"])
def stored_run(request, fixture_directory):
    if request.param == "migrated":
        Store(fixture_directory / "run.sqlite").close()
    return evoproc.load_run(fixture_directory)


def test_a_stored_run_has_its_results(stored_run):
    lines = (stored_run.folder / "results.jsonl").read_text().splitlines()
    expected = [json.loads(line) for line in lines]
    actual = json.loads(stored_run.results[list(expected[0])].to_json(orient="records"))
    assert actual == expected
    assert list(stored_run.results.score) == [row["correct"] for row in expected]


def test_a_stored_run_has_its_best_candidate(stored_run):
    expected = read_summary(stored_run)["champion"]
    assert stored_run.best.hash == expected
    assert evoproc.load_procedure(stored_run.folder / "best.json").hash == expected
    assert "champion" in set(stored_run.candidates.fate)


def test_a_stored_run_has_its_calls(stored_run):
    assert len(stored_run.calls) == read_summary(stored_run)["usage"]["charged"]["calls"]


def test_a_stored_run_has_its_traces(stored_run):
    assert "prompt (user)" in evoproc.show(stored_run, outcome="correct")


def test_a_run_of_format_4_has_its_metrics_and_feedback():
    result = queries.list_results(evoproc.load_run(FIXTURES / "run-format-4"))[0]
    assert (result["metrics"], result["feedback"]) == ({"error": 3}, "Compare the sums.")


def test_reporting_a_stored_run_does_not_modify_it(fixture_directory, tmp_path):
    original = (fixture_directory / "run.sqlite").read_bytes()
    report = evoproc.report(fixture_directory, out=tmp_path / "report.html")
    assert "Its lineage" in report.read_text()
    assert (fixture_directory / "run.sqlite").read_bytes() == original


@pytest.mark.parametrize("version", [1, 2])
def test_migration_keeps_the_replies_of_a_shared_cache(tmp_path, version):
    reply = {"key": "k", "text": "Answer: 5", "finish": "stop", "completion_tokens": 4}
    path = tmp_path / "replies.sqlite"
    with contextlib.closing(Store(path, format_version=version)) as old_cache:
        old_cache.insert_rows("calls", reply)
        assert read_pragma(old_cache, "user_version") == version
    assert queries.find_reply(Store(path), "k").items() >= reply.items()


def test_a_failed_migration_changes_nothing(tmp_path, monkeypatch):
    path = shutil.copy(FIXTURES / "run-format-1" / "run.sqlite", tmp_path / "a.sqlite")
    monkeypatch.setattr(migrations, "MIGRATIONS", (*migrations.MIGRATIONS[:-1], ("NOT SQL",)))
    with pytest.raises(StoreError):
        Store(path)
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        assert len(database.execute("PRAGMA table_info(calls)").fetchall()) == 8


def test_a_newer_format_is_refused(tmp_path):
    with contextlib.closing(Store(tmp_path / "run.sqlite")) as store:
        store.select("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match="format 99"):
        evoproc.load_run(tmp_path)


@pytest.mark.parametrize(
    ("file_system", "expected"), [("ext4", "wal"), ("nfs4", "delete"), ("new", "delete")]
)
def test_a_write_ahead_log_is_used_only_on_a_local_disk(
    tmp_path, monkeypatch, file_system, expected
):
    partitions = [
        SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw"),
        SimpleNamespace(mountpoint=str(tmp_path.resolve()), fstype=file_system, opts="rw"),
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: partitions)
    assert read_pragma(Store(tmp_path / "a.sqlite"), "journal_mode") == expected
