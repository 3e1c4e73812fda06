"""The kinds of step that the champions of several runs have in common."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from evoproc.analysis.formats import Table
from evoproc.analysis.step_matching import get_stopping_margin
from evoproc.analysis.stored_run import Row, StoredRun
from evoproc.procedure.model import Mode, Procedure


def list_step_kinds(procedure: Procedure) -> list[str]:
    """Return the kind of each step of `procedure`: its role, mode and features, without wording."""
    kinds = []
    for index, step in enumerate(procedure.steps):
        if step.mode is Mode.VOTE:
            kinds.append("vote with early stopping" if get_stopping_margin(procedure) else "vote")
            continue
        is_answering = step.outputs_an_answer or index == len(procedure.steps) - 1
        features = {
            "demos": step.demos,
            "retrieval": step.retrieve,
            "sampling": step.sampling_temperature,
            "permutations": step.permutations > 1,
            "recompute": step.recompute,
            "retries": step.retries,
            "a loop": step.repeat,
        }
        kind = f"{step.mode} {'answer' if is_answering else 'intermediate step'}"
        if present := [name for name, value in features.items() if value]:
            kind += f" with {', '.join(present)}"
        kinds.append(f"{kind} on {step.model}" if step.model else kind)
    return kinds


def summarize_step_kinds(runs: Sequence[StoredRun]) -> list[Row]:
    """Return a row for each kind of step in the champions of `runs`, the most widely shared first.

    The list is empty if fewer than two of `runs` have a champion.
    """
    counts = [Counter(list_step_kinds(run.best)) for run in runs if run.meta.get("champion")]
    if len(counts) < 2:
        return []
    rows: list[Row] = [
        {
            "kind": kind,
            "champion_count": sum(kind in count for count in counts),
            "total_champion_count": len(counts),
            "mean_step_count": fmean(count[kind] for count in counts if kind in count),
        }
        for kind in sorted(set[str]().union(*counts))
    ]
    return sorted(rows, key=lambda row: (-row["champion_count"], -row["mean_step_count"]))


def build_step_kind_table(runs: Sequence[StoredRun]) -> Table:
    """Return `summarize_step_kinds` of `runs` as a table."""
    return [
        ["kind of step", "champions that have it", "steps in each"],
        *(
            [
                row["kind"],
                f"{row['champion_count']} of {row['total_champion_count']}",
                f"{row['mean_step_count']:.1f}",
            ]
            for row in summarize_step_kinds(runs)
        ),
    ]
