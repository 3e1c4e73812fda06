"""Warnings about conditions that affect a run's scores."""

from collections import Counter
from collections.abc import Iterator

from evoproc.analysis.stored_run import Row, StoredRun
from evoproc.common.errors import Outcome
from evoproc.store import queries

_OUTCOME_DESCRIPTIONS = {
    Outcome.CUT_OFF: "hit the token limit and count as not correct;"
    " raise `max_tokens` if the model needs more room",
    Outcome.PROMPT_TOO_LONG: "did not fit the model's context and count as not correct;"
    " raise `context`",
    Outcome.INVALID_REPLY: "broke their format, or were code that cannot be followed, and count as"
    " not correct; if a JSON step got prose, the server ignores schemas",
    Outcome.REFUSED: "were refused by the service or its content filter and count as not correct",
    Outcome.SERVER_ERROR: "had a request that failed on every attempt while other requests"
    " succeeded, and count as not correct",
}


def list_warnings(run: StoredRun) -> list[str]:
    """Return the warnings about the replies and the course of `run`, and its notices."""
    notices = [notice["message"] for notice in list_notices(run)]
    return [*_list_reply_warnings(run), *_list_run_warnings(run), *notices]


def list_notices(run: StoredRun) -> list[Row]:
    """Return the `kind`, `count` and `message` of each notice that `run` has stored."""
    rows = queries.count_notices(run)
    return [
        row | {"message": row["message"].replace("{count}", f"{row['count']:,}")} for row in rows
    ]


def _list_reply_warnings(run: StoredRun) -> Iterator[str]:
    outcome_counts = Counter(row["outcome"] for row in run.rows)
    for outcome, description in _OUTCOME_DESCRIPTIONS.items():
        if outcome_counts[outcome]:
            yield f"{outcome_counts[outcome]} of {len(run.rows)} rollouts {description}."
    if count := sum('"reordered": true' in row["trace_text"] for row in run.rows):
        yield (
            f"In {count} rollouts the server wrote JSON keys in another order than the step's."
            " An output meant to come first, such as reasoning, could not inform the rest;"
            " give it a step of its own."
        )
    calls = queries.count_calls(run)
    if calls.estimated:
        yield (
            f"The server reported no token usage for {calls.estimated:,} of {calls.total:,}"
            " calls, so their tokens and dollars are estimated from the length of the text."
        )
    if calls.failed:
        yield f"{calls.failed:,} of {calls.total:,} calls failed on every attempt."
    if unsupported_fields := run.meta.get("left_out"):
        fields = " and ".join(f"`{field}`" for field in unsupported_fields)
        yield f"The server refused {fields}, which the requests therefore left out."


def _list_run_warnings(run: StoredRun) -> Iterator[str]:
    meta = run.meta
    if count := meta.get("demos_left_out"):
        yield f"{count} of the questions are among a procedure's own demos, and were left out."
    is_per_problem = meta["manifest"].get("search", {}).get("strategy") == "per-problem"
    question_count = sum(
        row["procedure"] == "best" and row["split"] != "variants" for row in run.rows
    )
    if is_per_problem and question_count and meta.get("search_charged"):
        mean_tokens = meta["search_charged"]["tokens"] / question_count
        yield (
            f"The search spent {mean_tokens:,.0f} tokens on each question, which the cost of"
            " `best` leaves out. Only `self-consistency` is given as many."
        )
    if meta.get("is_ended_early"):
        yield "The search was ended with --finish, so it may have used less than its budget."
    usage = meta.get("usage")
    charged = usage["charged"].get("dollars", 0) if usage else 0
    billed = usage.get("billed", {}).get("dollars", 0) if usage else 0
    if billed > charged:
        yield (
            f"The run may have been billed ${billed:.3g}, although its replies cost ${charged:.3g}."
            " The rest is failed, interrupted or discarded calls."
        )
    if earlier_test_count := meta.get("earlier_tests"):
        yield f"The budget was raised after a test: this is test number {earlier_test_count + 1}."
