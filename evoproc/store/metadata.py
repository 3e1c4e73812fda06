"""The typed content of a run's table `meta`, and the migration of manifests in older runs."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, Literal, NotRequired, TypedDict, cast

from evoproc.store import queries

CostRecord = dict[str, float]  # `tokens`, `calls` and, from format 2 on, `dollars`


class BackendRecord(TypedDict):
    identity: str
    max_tokens: int
    price: dict[str, float | None] | None


class Manifest(TypedDict):
    """Everything that defines a run. A command with another manifest cannot resume it."""

    command: Literal["eval", "evolve"]
    seed: int
    model: BackendRecord
    models: dict[str, BackendRecord]
    data: dict[str, str]  # a digest for each split
    benchmark: dict[str, Any]
    prompts: int  # `prompts.VERSION`
    code: NotRequired[dict[str, str]]  # digests of the user's code; absent before format 3

    # Only for `eval`:
    procedure: NotRequired[str]
    split: NotRequired[str]
    limit: NotRequired[int | None]
    sample: NotRequired[int | None]
    repeats: NotRequired[int]  # absent if it is 1

    # Only for `evolve`:
    start: NotRequired[list[str]]  # procedure hashes
    tools: NotRequired[list[str]]
    proposer: NotRequired[BackendRecord | None]
    search_version: NotRequired[int]
    search: NotRequired[dict[str, Any]]
    test: NotRequired[dict[str, Any]]


class RunDescription(TypedDict):
    model: str
    benchmark: str
    dropped_from_train: int
    versions: dict[str, str]


class UsageRecord(TypedDict):
    charged: CostRecord  # all distinct calls, stored or new
    newly_spent: CostRecord  # the attempts of the last command
    seconds: float
    billed: NotRequired[CostRecord]  # the attempts of all commands; only with prices


class IncumbentRecord(TypedDict):
    hash: str
    tokens: float  # charged by the search when it became the incumbent


class CurvePoint(TypedDict):
    share: float  # of the search's tokens
    tokens: float
    hash: str
    accuracy: float


class RunMetadata(TypedDict, total=False):
    """The rows of the table `meta`. A key is absent until the stage that sets it has run."""

    # The definition of the run
    about: RunDescription
    manifest: Manifest
    config: Mapping[str, Any]  # as the user gave it, without hosts
    told: dict[str, Any]  # the `task` and `answer` that complete each stored procedure
    budget: dict[str, Any]  # the fields of `Limits`
    demos_left_out: int  # test examples excluded because they are demos

    # State that a resume needs
    installation: str  # the digest of the installation that wrote the checkpoints
    batch_shape: tuple[int, int]
    budget_log: dict[str, Any]  # the fields of `BudgetLog`
    control_budget_log: dict[str, Any]  # the same, for the baseline `no-evolution`
    is_control_capped: bool
    planned_dollars: float | None  # set if the final test exhausted `budget.dollars`
    billed: CostRecord
    retry_call_keys: list[str]  # the stored server errors that a resume sends again

    # The search's results
    incumbents: list[IncumbentRecord]
    champion: str | None  # the hash of the best candidate
    front: list[str]
    evolved: dict[str, str]  # the hash of each start's best descendant, by name in the results
    rejected_proposals: Mapping[str, int]
    search_charged: CostRecord
    control_charged: CostRecord
    is_ended_early: bool

    # The end of the run
    curve: list[CurvePoint]
    left_out: list[str]  # request fields that the server does not support
    earlier_tests: int
    usage: UsageRecord
    finished: bool | None
    published: bool  # whether the files beside the store are current


# The value of each manifest key in a run whose release did not write that key. A new key needs an
# entry unless that value is None.
_ABSENT_VALUES: dict[str, dict[str, Any]] = {
    "any": {
        "models": {},
        "prompts": 1,
        "model": {"price": None},
        "benchmark": {"task": None, "labels": [], "derived_schema": None},
    },
    "eval": {"sample": None},
    "evolve": {
        "tools": [],
        "search_version": 1,
        "search": {"structure": "free"},
        "test": {"sample": None, "curve": 0, "each_model": True, "front": False},
    },
}


def migrate_manifest(stored: Mapping[str, Any]) -> Manifest:
    """Return `stored` with the keys that its release lacked, set to what their absence meant."""
    manifest = _merge_defaults(stored, _ABSENT_VALUES["any"])
    return cast(Manifest, _merge_defaults(manifest, _ABSENT_VALUES[stored["command"]]))


def _merge_defaults(section: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(section)
    for key, default in defaults.items():
        if key not in section:
            merged[key] = deepcopy(default)
        elif isinstance(default, dict):
            merged[key] = _merge_defaults(section[key], default)
    return merged


class _MetadataView(Mapping[str, Any]):
    def __init__(self, store: queries.Queryable) -> None:
        self._store = store

    def __getitem__(self, key: str) -> Any:
        return _migrate_value(key, queries.get_meta_value(self._store, key))

    def __iter__(self) -> Iterator[str]:
        return iter(load_metadata(self._store))

    def __len__(self) -> int:
        return len(load_metadata(self._store))


def view_metadata(store: queries.Queryable) -> RunMetadata:
    """Return a read-only view that queries `store` for a key each time that it is accessed."""
    return cast(RunMetadata, _MetadataView(store))


def load_metadata(store: queries.Queryable) -> RunMetadata:
    """Return a snapshot of all metadata in `store`."""
    values = queries.get_meta_values(store)
    return cast(RunMetadata, {key: _migrate_value(key, value) for key, value in values.items()})


def _migrate_value(key: str, value: Any) -> Any:
    return migrate_manifest(value) if key == "manifest" else value
