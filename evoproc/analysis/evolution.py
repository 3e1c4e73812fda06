"""What a search changed in each of the user's starts, and what each change gained."""

from itertools import pairwise

from evoproc.analysis.stored_run import Row, StoredRun
from evoproc.analysis.tables import format_points
from evoproc.analysis.text_format import list_changes
from evoproc.store.records import CandidateRecord


def summarize_evolution(run: StoredRun) -> Row:
    """Return the accepted `edits` of `run` by evolved procedure, and its `rejected_proposals`."""
    records = {record.hash: record for record in run.candidate_records}
    edits = {}
    for name, procedure_hash in run.meta.get("evolved", {}).items():
        lineage = [records[procedure_hash]]
        while lineage[0].parents:
            lineage.insert(0, records[lineage[0].parents[0]])
        edits[name] = [_describe_edit(run, parent, child) for parent, child in pairwise(lineage)]
    return {"edits": edits, "rejected_proposals": run.meta.get("rejected_proposals", {})}


def _describe_edit(run: StoredRun, parent: CandidateRecord, child: CandidateRecord) -> Row:
    return {
        "hash": child.hash,
        "operator": child.operator,
        "changes": list_changes(run.procedures[parent.hash], run.procedures[child.hash]),
        "paired_gain": child.paired_gain,
        "paired_n": child.paired_n,
    }


def format_evolution(summary: Row) -> list[str]:
    """Return lines of text for `summary`, the result of `summarize_evolution`."""
    lines = []
    for name, edits in summary["edits"].items():
        lines.append(f"Edits in {name}:" if edits else f"{name} is its start: no edit was better.")
        for edit in edits:
            gain = "not tested against its parent"
            if edit["paired_n"]:
                gain = format_points(edit["paired_gain"])
                gain += f" points on {edit['paired_n']} unseen questions"
            lines.append(f"  {edit['operator']}: {'; '.join(edit['changes'])} ({gain})")
    if counts := summary["rejected_proposals"]:
        reasons = ", ".join(f"{count} {reason}" for reason, count in counts.items())
        lines.append(f"Rejected proposals: {reasons}.")
    return lines
