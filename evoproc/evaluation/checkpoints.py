"""Checkpoints of finished batches, from which a resumed run restores rollouts without running them.

Replies, tool results and the user's scores are stored, so a rollout can change only if evoproc or
a library does. A checkpoint is therefore used only by the installation that wrote it. Any other
replays the stored replies, and so parses and grades them again.
"""

import functools
import hashlib
import site
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from evoproc.common.errors import Outcome
from evoproc.common.plugins import PACKAGE_ROOT
from evoproc.common.seeds import compute_digest
from evoproc.evaluation.budget import Budget, Charge
from evoproc.evaluation.cost import Cost
from evoproc.evaluation.rollouts import Rollout, read_steps
from evoproc.store import queries
from evoproc.store.database import Store
from evoproc.tasks.benchmark import Example

Job = tuple[str, Example]  # the hash of a registered procedure, and an example

_KIND = "checkpoint"  # in the table `computed`


class Checkpoints:
    def __init__(self, store: Store, budget: Budget) -> None:
        self._store = store
        self._budget = budget
        if store.meta.get("installation") != digest_installation():
            queries.delete_computed(store, _KIND)
            store.set_meta(installation=digest_installation())

    def save_batch(
        self, jobs: Sequence[Job], rollouts: Sequence[Rollout], call_keys: Iterable[str]
    ) -> None:
        """Store the `rollouts` of `jobs`, and what the budget charged for `call_keys`."""
        records = [
            [
                *(rollout.prediction, rollout.answer, rollout.outcome, rollout.score),
                *(rollout.feedback, rollout.cost.tokens, rollout.cost.calls, rollout.cost.dollars),
            ]
            for rollout in rollouts
        ]
        charges = {key: self._budget.get_charge(key) for key in call_keys}
        value = {"rollouts": records, "charges": charges}
        row = {"key": _digest_jobs(jobs), "kind": _KIND, "value": value}
        self._store.insert_rows("computed", row, replace=True)

    def restore_batch(self, jobs: Sequence[Job]) -> list[Rollout] | None:
        """Return the rollouts of `jobs` and charge their calls, or None without a checkpoint."""
        try:
            checkpoint = queries.get_computed(self._store, _digest_jobs(jobs))
        except KeyError:
            return None
        charges = {key: Charge(*fields) for key, fields in checkpoint["charges"].items()}
        if not self._budget.restore_charges(charges):
            return None
        rollouts = []
        for (procedure_hash, example), record in zip(jobs, checkpoint["rollouts"], strict=True):
            prediction, answer, outcome, score, feedback, *cost = record
            verdict = (prediction, answer, Outcome(outcome), score, feedback)
            steps_reader = partial(read_steps, self._store, procedure_hash, example)
            rollouts.append(Rollout(example, *verdict, Cost(*cost), steps_reader))
        return rollouts


def _digest_jobs(jobs: Sequence[Job]) -> str:
    return compute_digest(_KIND, [(key, example.split, example.id) for key, example in jobs])


@functools.cache
def digest_installation() -> str:
    """Return a digest of evoproc's source and of the versions of Python and all libraries."""
    source_hash = hashlib.sha256()
    for path in sorted(PACKAGE_ROOT.rglob("*.py")):
        source_hash.update(path.read_bytes())
    directories = [*site.getsitepackages(), site.getusersitepackages()]
    libraries = [path.name for root in directories for path in Path(root).glob("*.dist-info")]
    return compute_digest(source_hash.hexdigest(), sys.version, sorted(libraries))
