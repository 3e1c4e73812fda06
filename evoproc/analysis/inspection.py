"""`evoproc show`: procedures, diffs, lineages and stored rollouts as text."""

from pathlib import Path

from evoproc.analysis.formats import format_text_table
from evoproc.analysis.history import build_lineage_tree, format_lineage_tree
from evoproc.analysis.run import load_run
from evoproc.analysis.step_kinds import build_step_kind_table
from evoproc.analysis.stored_run import RunLike, StoredRun, list_run_directories, open_runs
from evoproc.analysis.text_format import format_diff, format_procedure, format_step_trace
from evoproc.common.errors import InputError, Outcome
from evoproc.common.files import format_suggestion
from evoproc.procedure.loading import load_procedure
from evoproc.procedure.schemas import as_text
from evoproc.store.records import ResultRecord


def show(
    source: RunLike,
    *names: str,
    lineage: bool = False,
    example_id: str | None = None,
    outcome: str | None = None,
    right: str | None = None,
    wrong: str | None = None,
    limit: int = 3,
) -> str:
    """Return one procedure, the diff of two, or with any filter, the matching rollouts as text.

    Args:
        source: A procedure file or a run. For a sweep's directory, the result lists the kinds of
            step that its champions share.
        names: A second file; or procedures of the run, by name or hash. By default its first.
        lineage: Show the champion's ancestors, with the operator, diff and gain of each edge.
        example_id: Select the question with this id.
        outcome: Select the rollouts with this outcome, such as `wrong` or `cut_off`.
        right: Select the questions that this procedure answered correctly.
        wrong: Select the questions that this procedure did not answer correctly.
        limit: The maximum number of questions to show.

    Example:
        print(evoproc.show("runs/mine", right="best", wrong="cot"))
    """
    has_filter = any(value is not None for value in (example_id, outcome, right, wrong))
    if lineage and (names or has_filter):
        raise InputError("`lineage` cannot be combined with procedure names or filters")
    if isinstance(source, StoredRun) or Path(source).is_dir():
        is_sweep = not isinstance(source, StoredRun) and list_run_directories(Path(source))
        if is_sweep and not (names or has_filter or lineage):
            return _format_shared_steps(source)
        run = load_run(source)
        if lineage:
            return _format_lineage(run)
        selected = list(dict.fromkeys(filter(None, (*names, right, wrong))))
        selected = selected or [row["procedure"] for row in run.rows[:1]] or ["best"]
        if has_filter:
            return _format_rollouts(run, selected, example_id, outcome, right, wrong, limit)
        procedures = [run.procedure(name) for name in selected]
    elif has_filter or lineage:
        raise InputError(f"{source} is not a run directory, so it has no rollouts or lineage")
    else:
        procedures = [load_procedure(file) for file in (source, *names)]
    if len(procedures) > 2:
        raise InputError(f"expected one procedure, or two for a diff; got {len(procedures)}")
    if len(procedures) == 2:
        return format_diff(*procedures)
    return format_procedure(procedures[0], demos=True)


def _format_shared_steps(sweep_directory: RunLike) -> str:
    table = build_step_kind_table(open_runs([sweep_directory]))
    if len(table) == 1:
        raise InputError(f"{sweep_directory} has fewer than two champions; name one of its runs")
    return format_text_table(table)


def _format_lineage(run: StoredRun) -> str:
    nodes = build_lineage_tree(run)
    if not nodes:
        raise InputError(f"{run.folder} has no champion, so it has no lineage")
    return format_lineage_tree(nodes)


def _format_rollouts(
    run: StoredRun,
    names: list[str],
    example_id: str | None,
    outcome: str | None,
    right: str | None,
    wrong: str | None,
    limit: int,
) -> str:
    if outcome is not None and outcome not in tuple(Outcome):
        suggestion = format_suggestion(outcome, [member.value for member in Outcome])
        raise InputError(f"unknown outcome {outcome!r}; {suggestion}")
    rows = {
        name: {(row["split"], row["example_id"]): row for row in run.rollouts(name)}
        for name in names
    }
    matching_keys = [
        key
        for key, row in rows[names[0]].items()
        if all(key in rows_by_key for rows_by_key in rows.values())
        and (example_id is None or row["example_id"] == str(example_id))
        and outcome in (None, row["outcome"])
        and (not right or rows[right][key]["correct"])
        and (not wrong or not rows[wrong][key]["correct"])
    ]
    shown_keys = matching_keys[:limit]
    rollouts = [_format_rollout(run, rows[name][key]) for key in shown_keys for name in names]
    footer = f"Showing {len(shown_keys)} of {len(matching_keys)} matching questions."
    return "\n\n".join([*rollouts, footer])


def _format_rollout(run: StoredRun, row: ResultRecord) -> str:
    title = (
        f"== {row['procedure']} on {row['split']} question {row['example_id']}: {row['outcome']}"
    )
    answers = f"predicted {as_text(row['prediction'])}, gold {as_text(row['target'])}"
    return "\n".join([f"{title} ({answers})", *map(format_step_trace, run.trace(row))])
