"""The content of summary.json."""

from evoproc.analysis.comparison import compare
from evoproc.analysis.evolution import summarize_evolution
from evoproc.analysis.generalization import compute_accuracy_drops
from evoproc.analysis.run_warnings import list_notices
from evoproc.analysis.stored_run import Row, StoredRun
from evoproc.store.migrations import FORMAT_VERSION


def summarize_run(run: StoredRun) -> Row:
    """Return the scores, tests, usage, warnings and manifest of `run`."""
    meta = run.meta
    summary: Row = {
        "format": FORMAT_VERSION,
        "finished": bool(meta.get("finished")),
        **meta["about"],
        "definition": meta["manifest"],
        "budget": meta.get("budget"),
        "champion": meta.get("champion"),
        "left_out": meta.get("left_out", []),
        "curve": meta.get("curve", []),
    }
    if usage := meta.get("usage"):
        throughput = usage["newly_spent"]["tokens"] / usage["seconds"]
        search_cost = meta.get("search_charged")
        summary["usage"] = {"search_charged": search_cost, **usage, "tokens_per_second": throughput}
    findings = {
        **summarize_evolution(run),
        "generalisation": compute_accuracy_drops(run),
        "notices": list_notices(run),
    }
    return summary | compare(run).to_dict() | findings
