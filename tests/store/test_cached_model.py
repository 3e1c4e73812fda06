"""`CachedModel` with a real `Budget` and real stores."""

import contextlib
import time

import pytest

from evoproc import Completion, Request
from evoproc.common.errors import BackendError
from evoproc.common.files import get_cache_directory
from evoproc.evaluation.budget import Budget
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.parallel import map_in_parallel
from evoproc.models.base import Backend
from evoproc.models.cache import CachedModel, open_shared_cache
from evoproc.store.database import Store

REQUEST = Request((("user", "What is 2 plus 3?"),))
KEY = "91aaadac307cdacb2c5a7d2373be5eb2"  # of `REQUEST`, in every release


class SlowModel:
    def __init__(self):
        self.call_count = 0
        self.is_down = False

    def complete(self, request):
        self.call_count += 1
        time.sleep(0.2 if self.is_down else 0.05)
        if self.is_down:
            raise BackendError("the server is down")
        return Completion("5", 8, 2)


@pytest.fixture
def model():
    return SlowModel()


@pytest.fixture
def budget():
    return Budget(Store(None))


@pytest.fixture
def cached_model(model, budget):
    return CachedModel(Backend(model, "slow", "slow"), Store(None), Store(None), budget)


def test_a_repeated_call_is_charged_once(cached_model, budget):
    cached_model.complete(REQUEST)
    cached_model.complete(REQUEST)
    assert budget.charged == Cost(10, 1)


def test_concurrent_equal_requests_share_one_call(cached_model, model):
    map_in_parallel(cached_model.complete, [REQUEST] * 4, workers=4)
    assert model.call_count == 1


def test_the_key_of_a_request_is_that_of_earlier_releases(cached_model):
    assert cached_model.complete(REQUEST).key == KEY


def test_the_shared_cache_stays_readable_by_releases_of_format_3():
    with open_shared_cache() as cache:
        assert cache.select("PRAGMA user_version") == [{"user_version": 3}]


def test_concurrent_equal_requests_share_a_failure(cached_model, model):
    def get_error(request):
        with pytest.raises(BackendError) as caught:
            cached_model.complete(request)
        return caught.value

    model.is_down = True
    assert len(set(map_in_parallel(get_error, [REQUEST] * 4, workers=4))) == 1


@pytest.mark.parametrize(
    ("finish", "completion_tokens", "expected"), [("stop", 1, "cached"), ("cut_off", 0, "5")]
)
def test_a_cache_of_format_1_serves_all_but_aborted_replies(
    model, budget, finish, completion_tokens, expected
):
    path = get_cache_directory() / "replies.sqlite"
    path.parent.mkdir()
    reply = {"key": KEY, "text": "cached", "finish": finish, "prompt_tokens": 8}
    with contextlib.closing(Store(path, format_version=1)) as old_cache:
        old_cache.insert_rows("calls", reply | {"completion_tokens": completion_tokens})
    with open_shared_cache() as cache:
        cached_model = CachedModel(Backend(model, "slow", "slow"), Store(None), cache, budget)
        assert cached_model.complete(REQUEST).text == expected
