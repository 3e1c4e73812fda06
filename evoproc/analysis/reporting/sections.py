"""The report's sections about one run: its procedure and its search."""

import json
from collections.abc import Sequence

from evoproc.analysis import history, tables
from evoproc.analysis.evolution import format_evolution, summarize_evolution
from evoproc.analysis.formats import Table
from evoproc.analysis.generalization import VARIANTS, compute_accuracy_drops
from evoproc.analysis.reporting import charts
from evoproc.analysis.stored_run import Row, StoredRun
from evoproc.analysis.text_format import describe_steps, format_diff
from evoproc.procedure.diagram import render_diagram
from evoproc.store.records import CandidateRecord, CandidateState

_MAX_PER_PROBLEM_PROCEDURES = 200


def build_run_section(run: StoredRun, title: str, suffix: str) -> Row:
    """Return the template's data for `run`. `suffix` distinguishes its headings from others'."""
    is_per_problem = run.meta["manifest"].get("search", {}).get("strategy") == "per-problem"
    return {
        "title": title,
        "suffix": suffix,
        "meta": run.meta,
        "drops": tables.build_drop_table(compute_accuracy_drops(run)),
        "search": _describe_search(run, suffix),
        "procedure": None if is_per_problem else _describe_main_procedure(run),
        "per_problem_procedures": _describe_per_problem_procedures(run) if is_per_problem else [],
        "manifest": json.dumps(run.meta["manifest"], indent=2, ensure_ascii=False),
    }


def _describe_main_procedure(run: StoredRun) -> Row | None:
    procedure_hash = run.best_hash or next((row["hash"] for row in run.rows), None)
    if not procedure_hash:
        return None
    procedure = run.procedures[procedure_hash]
    starts = filter(None, map(run.procedures.get, run.meta["manifest"].get("start", ())))
    start = next(starts, None)
    return {
        "task": procedure.task,
        "steps": describe_steps(procedure),
        "diagram": render_diagram(procedure),
        "diff_from_start": format_diff(start, procedure) if start else None,
    }


def _describe_per_problem_procedures(run: StoredRun) -> list[Row]:
    results = [row for row in run.rows if row["procedure"] == "best" and row["split"] != VARIANTS]
    return [
        {
            "id": row["example_id"],
            "question": row["question"],
            "steps": describe_steps(run.procedures[row["hash"]]),
        }
        for row in results[:_MAX_PER_PROBLEM_PROCEDURES]
    ]


def _describe_search(run: StoredRun, suffix: str) -> Row | None:
    candidates = [candidate for candidate in run.candidate_records if candidate.train_n]
    if not candidates:
        return None
    names = history.get_candidate_names(run)
    final_states = (CandidateState.CHAMPION, CandidateState.FINALIST)
    finalists = [record for state in final_states for record in candidates if record.fate is state]
    front = run.meta.get("front", ())
    return {
        "chart": charts.draw_candidates_chart(f"Every candidate{suffix}", candidates, names, front),
        "candidate_count": len(candidates),
        "is_priced": _are_priced(candidates),
        "evolution": "\n".join(format_evolution(summarize_evolution(run))),
        "finalists": _build_candidate_table(finalists, names),
        "candidates": _build_candidate_table(candidates, names),
        "operators": _build_operator_table(history.summarize_operators(run)),
    }


def _are_priced(candidates: Sequence[CandidateRecord]) -> bool:
    return any(candidate.dollars_per_question for candidate in candidates)


def _build_candidate_table(candidates: Sequence[CandidateRecord], names: dict[str, str]) -> Table:
    def format_score(accuracy: float | None, count: int) -> str:
        return "" if accuracy is None else f"{tables.format_percent(accuracy)} of {count}"

    is_priced = _are_priced(candidates)
    cost_title = "price/question" if is_priced else "discounted tokens/question"
    header = ["candidate", "operator", "estimate", "training", "validation", cost_title, "state"]
    rows = [
        [
            names[candidate.hash],
            candidate.operator,
            tables.format_percent(charts.get_estimated_accuracy(candidate)),
            format_score(candidate.train_accuracy, candidate.train_n),
            format_score(candidate.validation_accuracy, candidate.validation_n),
            tables.format_dollars(candidate.dollars_per_question)
            if is_priced
            else f"{candidate.tokens_per_question:,.0f}",
            candidate.fate.value,
        ]
        for candidate in candidates
    ]
    return [header, *rows]


def _build_operator_table(rows: Sequence[Row]) -> Table:
    columns: tables.Columns = {
        "operator": lambda row: row["operator"],
        "children": lambda row: str(row["tried"]),
        "survivors": lambda row: str(row["kept"]),
        "in the champion": lambda row: str(row["in_champion"]),
        "best gain": lambda row: tables.format_points(row["best_gain"]),
        "mean gain": lambda row: tables.format_points(row["mean_gain"]),
    }
    return tables.build_table(columns, rows)
