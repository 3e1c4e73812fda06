import pytest


@pytest.fixture(scope="module")
def shared_results():
    return {}


@pytest.fixture
def compute_once(shared_results, tmp_path_factory):
    """Returns `compute(directory)`, which runs once for each module.

    Unlike a module-scoped fixture, `compute` runs under the autouse fixtures of its first test.
    """

    def get_result(compute):
        name = compute.__name__
        if name not in shared_results:
            shared_results[name] = compute(tmp_path_factory.mktemp(name))
        return shared_results[name]

    return get_result
