import itertools
import time

import pytest

from evoproc.evaluation.parallel import map_in_parallel
from evoproc.store.database import Store
from evoproc.store.memo import NULL_MEMO, MemoMiss, ReplayMemo, StoredMemo


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "run.sqlite")


def test_a_result_is_computed_once_for_each_kind_and_key(store):
    counter = itertools.count()
    requests = [("tool", 1), ("tool", 2), ("program", 1), ("tool", 1)]
    results = [StoredMemo(store).get_or_compute(*key, counter.__next__) for key in requests]
    assert results == [0, 1, 2, 0]


def test_concurrent_calls_share_one_computation(store):
    memo, calls = StoredMemo(store), []

    def compute_slowly():
        calls.append(1)
        time.sleep(0.05)

    map_in_parallel(
        lambda _: memo.get_or_compute("tool", "key", compute_slowly), range(4), workers=4
    )
    assert calls == [1]


def test_an_exception_is_not_stored(store):
    memo = StoredMemo(store)
    with pytest.raises(ZeroDivisionError):
        memo.get_or_compute("tool", "key", lambda: 1 / 0)
    assert memo.get_or_compute("tool", "key", lambda: 5) == 5


def test_a_replay_does_not_compute(store):
    with pytest.raises(MemoMiss):
        ReplayMemo(store).get_or_compute("tool", "key", lambda: 5)


def test_a_result_has_the_same_types_when_new_replayed_or_not_stored(store):
    memos = [StoredMemo(store), ReplayMemo(store), NULL_MEMO]
    results = [memo.get_or_compute("tool", "key", lambda: {1: (2, None)}) for memo in memos]
    assert results == [{"1": [2, None]}] * 3
