"""Copying stored replies and computed results from one run's store to another's."""

from evoproc.store.database import Store
from evoproc.store.queries import Queryable

_CALL_KEYS = (
    "SELECT call.value FROM rollouts, json_each(rollouts.trace) AS step,"
    " json_each(step.value, '$.calls') AS call WHERE rollouts.split {} ?1"
)
# A judge's call is in no trace, so only the calls of other splits are excluded.
_SELECT_CALLS = (
    f"SELECT * FROM calls WHERE key IN ({_CALL_KEYS.format('=')})"
    f" OR key NOT IN ({_CALL_KEYS.format('!=')})"
)


def copy_outputs(source: Queryable, target: Store, split: str) -> None:
    """Add to `target` what a replay of the rollouts of `source` on `split` reads."""
    target.insert_rows("calls", *source.select(_SELECT_CALLS, [split]))
    # A checkpoint stands for rows of `rollouts`, which are not copied.
    computed = source.select("SELECT * FROM computed WHERE kind != 'checkpoint'")
    target.insert_rows("computed", *computed)
