"""A procedure's `demo_pool`: the examples from which a step retrieves its demos."""

import hashlib
import json
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, NotRequired, TypedDict

import pydantic
from pydantic_core import core_schema

from evoproc.common.errors import InputError, ProcedureError
from evoproc.procedure.questions.duplicates import compute_duplicate_key

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from evoproc.procedure.retrieval.similarity import SimilarityIndex

MAX_POOL_ROWS = 200_000
MAX_POOL_BYTES = 64 * 2**20  # as compact JSON
QUESTION_KEY = "problem_text"
POOL_TOOL = "evoproc_demo_pool"  # loads a pool at the start of a compiled config
# The serialization context in which a pool is written as `{"digest": ...}`, not as its rows.
BY_REFERENCE = {"demo_pools": "by reference"}

_pools_by_digest: weakref.WeakValueDictionary[str, DemoPool] = weakref.WeakValueDictionary()
_registry_lock = threading.Lock()
_index_lock = threading.Lock()


@pydantic.with_config(extra="forbid", allow_inf_nan=False)
class PoolRow(TypedDict):
    """One example. docs/classification.md describes the keys."""

    inputs: dict[str, pydantic.JsonValue]
    answer: NotRequired[pydantic.JsonValue]
    reply: NotRequired[str]
    replies: NotRequired[dict[str, str]]
    source: NotRequired[str | None]
    cluster: NotRequired[str]


def _validate_row(row: PoolRow) -> PoolRow:
    if not isinstance(row["inputs"].get(QUESTION_KEY), str):
        raise ValueError(f"`inputs` must have a string `{QUESTION_KEY}`")
    if row.get("answer") is None and not row.get("reply") and not row.get("replies"):
        raise ValueError("a row needs `answer`, `reply` or `replies`")
    return row


_ROWS = pydantic.TypeAdapter[list[PoolRow]](
    Annotated[
        list[Annotated[PoolRow, pydantic.AfterValidator(_validate_row)]],
        pydantic.Field(min_length=1, max_length=MAX_POOL_ROWS, fail_fast=True),
    ]
)


class RowFilter(NamedTuple):
    """Selects the rows that a step can use: those that have at least one of these keys."""

    replies_key: str  # in the row's `replies`
    accepts_reply: bool
    accepts_answer: bool

    def get_reply(self, row: PoolRow) -> str | None:
        """Return the stored reply of `row` for this step, or None."""
        reply = row.get("replies", {}).get(self.replies_key)
        return reply or (row.get("reply") if self.accepts_reply else None)

    def accepts_row(self, row: PoolRow) -> bool:
        return bool(self.get_reply(row)) or (self.accepts_answer and row.get("answer") is not None)


class Neighbor(NamedTuple):
    row: PoolRow
    row_index: int
    similarity: float


class DemoPool:
    """Immutable rows with a lazily built index. Create one with `DemoPool.from_rows`.

    Equal rows give the same object, so procedures that share a pool validate, hash and index it
    once.
    """

    def __init__(self, rows: list[PoolRow], digest: str) -> None:
        self.rows = tuple(rows)
        self.digest = digest
        self._question_index: _QuestionIndex | None = None
        self._masks: dict[RowFilter, NDArray[np.bool_]] = {}

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]]) -> DemoPool:
        """Validate `rows` and return their pool. Raises `ValueError` if they are invalid."""
        validated = _ROWS.validate_python(rows)
        encoded = json.dumps(validated, separators=(",", ":")).encode()
        if len(encoded) > MAX_POOL_BYTES:
            raise ValueError(f"the rows exceed the limit of {MAX_POOL_BYTES // 2**20} MB")
        digest = hashlib.sha256(encoded).hexdigest()[:32]
        with _registry_lock:
            return _pools_by_digest.setdefault(digest, cls(validated, digest))

    def with_replies(self, name: str, replies: Mapping[str, str]) -> DemoPool:
        """Return a pool in which each question in `replies` has that reply under `name`.

        A step with `retrieve: {replies: name}` retrieves only those rows. A question that the pool
        lacks becomes a new row.
        """
        rows = list(self.rows)
        questions = set(map(get_question, rows))
        rows += [{"inputs": {QUESTION_KEY: text}} for text in replies if text not in questions]
        for index, row in enumerate(rows):
            if reply := replies.get(get_question(row)):
                rows[index] = {**row, "replies": row.get("replies", {}) | {name: reply}}
        return DemoPool.from_rows(rows)

    def find_neighbors(self, question: str, count: int, row_filter: RowFilter) -> list[Neighbor]:
        """Return up to `count` rows that `row_filter` accepts, the nearest to `question` first.

        Duplicates of `question`, and rows in the same `cluster` as one, are never returned.
        """
        index = self._get_index()
        eligible = self._get_mask(row_filter).copy()
        duplicates = index.rows_by_duplicate_key.get(compute_duplicate_key(question), [])
        eligible[duplicates] = False
        for cluster in {self.rows[row_index].get("cluster") for row_index in duplicates}:
            eligible[self._cluster_rows.get(cluster, [])] = False
        indices, similarities = index.similarity.find_nearest(question, count, eligible)
        return [
            Neighbor(self.rows[row_index], row_index, similarity)
            for row_index, similarity in zip(indices.tolist(), similarities.tolist(), strict=True)
        ]

    def compute_vote_weights(self, neighbors: list[Neighbor]) -> list[float]:
        """Return the weight of each of `neighbors` in a vote. A weight can be negative."""
        import numpy as np

        indices = np.array([neighbor.row_index for neighbor in neighbors], np.intp)
        similarities = np.array([neighbor.similarity for neighbor in neighbors])
        weights = self._get_index().similarity.compute_vote_weights(indices, similarities)
        return list(map(float, weights))

    def sample_rows(self, count: int, row_filter: RowFilter) -> list[PoolRow]:
        """Return up to `count` evenly spaced rows that `row_filter` accepts, for cost estimates."""
        (indices,) = self._get_mask(row_filter).nonzero()
        return [self.rows[index] for index in indices[:: max(1, len(indices) // count)][:count]]

    def count_rows(self, row_filter: RowFilter) -> int:
        return int(self._get_mask(row_filter).sum())

    @cached_property
    def _cluster_rows(self) -> dict[str | None, list[int]]:
        row_indices: dict[str | None, list[int]] = defaultdict(list)
        for row_index, row in enumerate(self.rows):
            if "cluster" in row:
                row_indices[row["cluster"]].append(row_index)
        return row_indices

    def _get_mask(self, row_filter: RowFilter) -> NDArray[np.bool_]:
        import numpy as np

        if row_filter not in self._masks:
            self._masks[row_filter] = np.fromiter(map(row_filter.accepts_row, self.rows), bool)
        return self._masks[row_filter]

    def _get_index(self) -> _QuestionIndex:
        if self._question_index is None:
            with _index_lock:  # concurrent rollouts wait for one build
                if self._question_index is None:
                    self._question_index = _build_index(tuple(map(get_question, self.rows)))
        return self._question_index

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"DemoPool({len(self)} rows, {self.digest})"

    def __deepcopy__(self, memo: Any) -> DemoPool:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return DemoPool.from_rows, (self.rows,)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        serializer = core_schema.plain_serializer_function_ser_schema(_dump_pool, info_arg=True)
        return core_schema.no_info_plain_validator_function(_parse_pool, serialization=serializer)


class _QuestionIndex(NamedTuple):
    similarity: SimilarityIndex
    rows_by_duplicate_key: dict[str, list[int]]


@lru_cache(maxsize=2)  # pools that differ only in their replies share an index
def _build_index(questions: tuple[str, ...]) -> _QuestionIndex:
    from evoproc.procedure.retrieval.similarity import (
        SimilarityIndex,  # scikit-learn is slow to import
    )

    rows_by_duplicate_key = defaultdict(list)
    for row_index, question in enumerate(questions):
        rows_by_duplicate_key[compute_duplicate_key(question)].append(row_index)
    return _QuestionIndex(SimilarityIndex(questions), rows_by_duplicate_key)


def get_question(row: PoolRow) -> str:
    return str(row["inputs"][QUESTION_KEY])


def get_demo_pool(digest: str) -> DemoPool:
    """Return the pool with this `digest`, which some object in this process must still hold."""
    with _registry_lock:
        pool = _pools_by_digest.get(digest)
    if pool is None:
        raise ProcedureError(f"the demo pool with digest {digest!r} is not loaded")
    return pool


@lru_cache(maxsize=16)  # it also keeps the pool alive while a compiled config runs
def load_demo_pool(rows_json: str) -> DemoPool:
    """Return the pool of the JSON text `rows_json`."""
    try:
        return DemoPool.from_rows(json.loads(rows_json))
    except ValueError as error:
        raise InputError(f"invalid demo pool: {error}") from None


def _parse_pool(value: Any) -> DemoPool:
    if isinstance(value, DemoPool):
        return value
    if isinstance(value, Mapping) and value.keys() == {"digest"}:
        return get_demo_pool(str(value["digest"]))
    if not isinstance(value, list | tuple):
        raise ValueError(f"expected a list of rows, got {type(value).__name__}")
    return DemoPool.from_rows(
        row.model_dump(exclude_none=True) if isinstance(row, pydantic.BaseModel) else row
        for row in value
    )


def _dump_pool(pool: DemoPool, info: core_schema.SerializationInfo) -> Any:
    return {"digest": pool.digest} if info.context == BY_REFERENCE else list(pool.rows)
