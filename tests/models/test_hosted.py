import pytest

import evoproc
from evoproc.common.errors import BackendError
from tests.fakes import make_sums
from tests.models.hosted import KEY, SERVICES, start_mock


@pytest.fixture(params=SERVICES)
def service(request):
    return request.param()


@pytest.fixture
def options(service, monkeypatch):
    server = start_mock(service)
    monkeypatch.setenv("SERVICE_KEY", KEY)
    yield {
        "model": f"openai:{service.name}",
        "host": server.url + service.host_path,
        "api_key_env": "SERVICE_KEY",  # a loopback mock is sent no service's key
    }
    server.stop()


def test_service_errors_become_outcomes(service, options, tmp_path):
    run = evoproc.evaluate("direct", make_sums(6, start=500), tmp_path / "run", **options)
    failures = ["prompt_too_long", "refused" if service.filtered else "correct"]
    assert list(run.results.outcome) == ["correct", *failures, "correct", "correct", "correct"]


def test_unsupported_fields_are_reported(service, options, tmp_path):
    run = evoproc.evaluate("direct", make_sums(1), tmp_path / "run", **options)
    assert run.summary["left_out"] == service.unsupported_fields
    assert all(field in " ".join(run.summary["warnings"]) for field in service.unsupported_fields)


def test_a_search_runs_on_the_service(service, options, config, tmp_path):
    options |= {"budget": {"calls": 60}, "test": {"baselines": []}}
    run = evoproc.evolve(config, tmp_path / "run", **options)
    assert run.results.query("procedure == 'best'").correct.sum() == 8 + (not service.filtered)


def test_an_empty_account_stops_at_once(server, tmp_path):
    server.fault = lambda body: (429, {"error": {"code": "insufficient_quota"}})
    with pytest.raises(BackendError, match="out of credit"):
        evoproc.evaluate(
            "cot", make_sums(1), tmp_path / "run", model="openai:fake", host=server.url
        )
    assert len(server.bodies) == 1
