"""Every SQL query on a store's content. docs/runs.md describes the tables."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

from evoproc.store.records import DEMO_POOL_KIND, CallRecord, CandidateRecord, StepTraceRecord

Row = dict[str, Any]

_RESULT_COLUMNS = (
    "hash, split, example_id, prediction, outcome, score, calls, prompt_tokens, completion_tokens,"
    " cost, metrics, feedback, question, target, cluster, metadata, trace AS trace_text"
)


class Queryable(Protocol):
    """A `Store`, or a run that opens its store for each query."""

    def select(self, query: str, parameters: Sequence[Any] = ()) -> list[Row]: ...


class CallCounts(NamedTuple):
    total: int
    estimated: int  # calls whose token usage is an estimate
    failed: int  # calls that ended as `server_error`


def _select_value(store: Queryable, query: str, parameters: Sequence[Any] = ()) -> Any:
    """Return the only column of the only row of `query`."""
    (row,) = store.select(query, parameters)
    (value,) = row.values()
    return value


def get_meta_values(store: Queryable) -> Row:
    return {row["key"]: row["value"] for row in store.select("SELECT * FROM meta")}


def get_meta_value(store: Queryable, key: str) -> Any:
    """Return the value of `key` in the table `meta`, or raise `KeyError`."""
    for row in store.select("SELECT value FROM meta WHERE key = ?", [key]):
        return row["value"]
    raise KeyError(key)


def list_calls(store: Queryable) -> list[Row]:
    """Return every row of `calls`, ordered by key."""
    return store.select("SELECT * FROM calls ORDER BY key")


def get_calls(store: Queryable, keys: Sequence[str]) -> dict[str, CallRecord]:
    """Return the calls that have one of `keys`, by key."""
    query = "SELECT * FROM calls WHERE key IN (SELECT value FROM json_each(?))"
    return {row["key"]: cast(CallRecord, row) for row in store.select(query, [json.dumps(keys)])}


def find_reply(store: Queryable, key: str) -> Row | None:
    """Return the reply columns of the call with `key`, or None if it is not stored."""
    rows = store.select(
        "SELECT text, prompt_tokens, completion_tokens, finish, key, cached_tokens, details"
        " FROM calls WHERE key = ?",
        [key],
    )
    return rows[0] if rows else None


def get_reply_text(store: Queryable, key: str) -> str:
    return str(_select_value(store, "SELECT text FROM calls WHERE key = ?", [key]))


def count_calls(store: Queryable) -> CallCounts:
    (row,) = store.select(
        "SELECT count(*) AS total,"
        " count(json_extract(details, '$.is_usage_estimated')) AS estimated,"
        " count(*) FILTER (WHERE finish = 'server_error') AS failed FROM calls"
    )
    return CallCounts(**row)


def count_model_replies(store: Queryable, identity: str) -> int:
    """Return the number of calls to the model `identity` that did not end as `server_error`."""
    query = "SELECT count(*) FROM calls WHERE model = ? AND finish != 'server_error'"
    return int(_select_value(store, query, [identity]))


def list_failed_call_keys(store: Queryable, identity: str) -> set[str]:
    """Return the keys of the calls to the model `identity` that ended as `server_error`."""
    query = "SELECT key FROM calls WHERE model = ? AND finish = 'server_error'"
    return {row["key"] for row in store.select(query, [identity])}


def sum_uncached_usage(store: Queryable) -> list[Row]:
    """Return, for each `model`, the totals of the calls that the shared cache did not serve."""
    return store.select(
        "SELECT model, count(*) AS call_count, total(prompt_tokens) AS prompt_tokens,"
        " total(completion_tokens) AS completion_tokens, total(cached_tokens) AS cached_tokens"
        " FROM calls WHERE NOT from_cache GROUP BY model"
    )


def list_results(store: Queryable) -> list[Row]:
    """Return each result, joined with its rollout and its example, in insertion order."""
    return store.select(
        f"SELECT procedure, {_RESULT_COLUMNS} FROM results"
        " JOIN rollouts USING (hash, split, example_id)"
        " JOIN examples USING (split, example_id) ORDER BY results.rowid"
    )


def list_rollouts(store: Queryable, name: str, procedure_hash: str) -> list[Row]:
    """Return the rollouts of `procedure_hash` on any split, as results of the procedure `name`."""
    return store.select(
        f"SELECT ? AS procedure, {_RESULT_COLUMNS} FROM rollouts"
        " JOIN examples USING (split, example_id) WHERE hash = ? ORDER BY examples.rowid",
        [name, procedure_hash],
    )


def list_result_procedures(store: Queryable) -> list[Row]:
    """Return each distinct pair of `procedure` (a name) and `hash` in the results."""
    return store.select("SELECT DISTINCT procedure, hash FROM results")


def sum_result_tokens(store: Queryable, name: str) -> float:
    """Return the prompt and completion tokens of all results of the procedure `name`."""
    query = (
        "SELECT total(prompt_tokens + completion_tokens) FROM results"
        " JOIN rollouts USING (hash, split, example_id) WHERE procedure = ?"
    )
    return float(_select_value(store, query, [name]))


def list_scores(store: Queryable, split: str) -> list[Row]:
    """Return the `hash`, `example_id` and `score` of each rollout on `split`."""
    return store.select("SELECT hash, example_id, score FROM rollouts WHERE split = ?", [split])


def get_trace(
    store: Queryable, procedure_hash: str, split: str, example_id: str
) -> list[StepTraceRecord]:
    query = "SELECT trace FROM rollouts WHERE hash = ? AND split = ? AND example_id = ?"
    trace: list[StepTraceRecord] = _select_value(store, query, [procedure_hash, split, example_id])
    return trace


def has_outputs(store: Queryable) -> bool:
    """Return whether a rollout, or a result of a tool, program or scorer, is stored."""
    query = "SELECT EXISTS (SELECT 1 FROM rollouts) OR EXISTS (SELECT 1 FROM computed)"
    return bool(_select_value(store, query))


def list_search_questions(store: Queryable) -> set[str]:
    """Return the text of each training and validation question that a search has used."""
    rows = store.select("SELECT question FROM examples WHERE split IN ('train', 'validation')")
    return {row["question"] for row in rows}


def list_candidates(store: Queryable) -> list[CandidateRecord]:
    rows = store.select("SELECT value FROM candidates ORDER BY number")
    return [CandidateRecord.model_validate(row["value"]) for row in rows]


def get_procedure_definitions(store: Queryable) -> dict[str, Row]:
    """Return the definition of each stored procedure, by hash."""
    return {row["hash"]: row["definition"] for row in store.select("SELECT * FROM procedures")}


def list_demo_pools(store: Queryable) -> list[list[Row]]:
    """Return the rows of each stored demo pool."""
    rows = store.select("SELECT value FROM computed WHERE kind = ?", [DEMO_POOL_KIND])
    return [row["value"] for row in rows]


def has_computed(store: Queryable, key: str) -> bool:
    return bool(store.select("SELECT 1 FROM computed WHERE key = ?", [key]))


def get_computed(store: Queryable, key: str) -> Any:
    """Return the value of `key` in the table `computed`, or raise `KeyError`."""
    for row in store.select("SELECT value FROM computed WHERE key = ?", [key]):
        return row["value"]
    raise KeyError(key)


def delete_computed(store: Queryable, kind: str) -> None:
    store.select("DELETE FROM computed WHERE kind = ?", [kind])


def count_notices(store: Queryable) -> list[Row]:
    """Return each distinct `kind` and `message` of a notice, with its `count` of subjects."""
    return store.select(
        "SELECT kind, count(*) AS count, message FROM notices"
        " GROUP BY kind, message ORDER BY kind, message"
    )
