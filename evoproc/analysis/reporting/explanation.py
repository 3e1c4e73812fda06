"""The report's sections on step contributions, lineage, shared steps and failure origins."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from evoproc.analysis import explanation as explanations
from evoproc.analysis.contributions import count_origins
from evoproc.analysis.failures import trace_failures
from evoproc.analysis.formats import Table
from evoproc.analysis.history import build_lineage_tree, format_edge
from evoproc.analysis.step_kinds import build_step_kind_table
from evoproc.analysis.stored_run import Row, StoredRun, parse_step_traces
from evoproc.analysis.systems import System
from evoproc.store.records import ResultRecord


def build_explanation_sections(
    runs: Sequence[StoredRun], titles: Sequence[str], detailed: Sequence[System]
) -> Row:
    """Return the context of the template explanation.html.

    Args:
        runs: All runs of the report.
        titles: The title of each run.
        detailed: The systems that the report shows one by one. It is empty for a large sweep.
    """
    contributions, lineages, saved = [], [], {}
    is_large_sweep = len(runs) > 1 and not detailed
    for run, title in () if is_large_sweep else zip(runs, titles, strict=True):
        title = title if len(runs) > 1 else ""
        for explanation in explanations.load_explanations(run):
            saved[run, explanation.hash, explanation.split, explanation.n] = explanation
            contributions.append(
                {
                    "title": title,
                    "score": explanations.format_title(explanation),
                    "findings": explanations.list_findings(explanation),
                    "steps": explanations.build_removal_table(explanation),
                    "voters": explanations.build_voter_table(explanation),
                }
            )
        if nodes := build_lineage_tree(run):
            labeled = [
                node | {"label": node["edge"] and format_edge(node["edge"])} for node in nodes
            ]
            lineages.append({"title": title, "nodes": labeled})
    return {
        "contributions": contributions,
        "lineages": lineages,
        "shared_steps": build_step_kind_table(runs),
        "failures": _build_failure_table(detailed, saved),
    }


def _build_failure_table(
    systems: Sequence[System],
    saved: dict[tuple[StoredRun, str, str, int], explanations.Explanation],
) -> Table:
    """Return the failure origins of `systems`, from a `saved` explanation or else from traces."""
    rows = [["procedure", *explanations.build_origin_table([], 0)[0]]]
    for system in systems:
        results_by_hash: dict[str, list[ResultRecord]] = defaultdict(list)
        for result in system.rows.values():  # a per-problem search has a procedure for each
            results_by_hash[result["hash"]].append(result)
        counts: Counter[tuple[str | None, str]] = Counter()
        for key, results in results_by_hash.items():
            procedure = system.run.procedures[key]
            if explanation := saved.get((system.run, key, system.split, len(results))):
                origins = explanation.failure_rows
            else:
                origins = count_origins(procedure, trace_failures(procedure, results))
            counts.update({(row["step"], row["evidence"]): row["count"] for row in origins})
        for result in system.rows.values():
            for trace in parse_step_traces(result)[:-1]:
                if trace.get("error"):
                    counts[trace["label"], "failed" if trace.get("inner") else "abstained"] += 1
        failure_rows: list[Row] = [
            {"step": step, "evidence": evidence, "count": count}
            for (step, evidence), count in counts.items()
        ]
        table = explanations.build_origin_table(failure_rows, len(system.rows))
        rows += [[system.label, *row] for row in table[1:]]
    return rows
