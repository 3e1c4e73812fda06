"""Results on stdout."""

import json
from collections.abc import Iterable, Mapping, Sequence

import click

from evoproc.analysis import formats, tables
from evoproc.analysis.comparison import Comparison, compare
from evoproc.analysis.evolution import format_evolution, summarize_evolution
from evoproc.analysis.generalization import compute_accuracy_drops
from evoproc.analysis.reporting.headline import describe_price_comparison
from evoproc.analysis.run import Run
from evoproc.analysis.run_warnings import list_warnings
from evoproc.analysis.step_kinds import build_step_kind_table
from evoproc.analysis.text_format import format_procedure, format_step_trace, summarize_procedure
from evoproc.cli.terminal import escape_control_characters, print_text
from evoproc.evaluation.cost_range import format_estimate
from evoproc.workflow.execution import Execution

_MAX_PRINTED_STEPS = 6


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    click.echo(json.dumps(value, indent=2))


def print_shared_steps(runs: Sequence[Run]) -> None:
    """Print the kinds of step that the champions of `runs` search_suffix, if there are several."""
    if len(table := build_step_kind_table(runs)) > 1:
        print_text(f"\n{formats.format_text_table(table)}")


def print_table(rows: formats.Table) -> None:
    """Print `rows`, the first of which is the header, in aligned columns."""
    print_text(formats.format_text_table(rows))


def print_comparison(comparison: Comparison, style: str, *, pooled: bool = False) -> None:
    """Print `comparison` in the format `style`. `pooled` adds the table of methods."""
    if style == "json":
        print_json(comparison.to_dict())
    else:
        print_text(tables.render_comparison(comparison, style, pooled=pooled))
    if style in ("json", "csv"):
        for note in comparison.notes:
            click.echo(escape_control_characters(f"note: {note}"), err=True)
    _print_warnings(comparison.warnings)


def print_method_tables(comparison: Comparison) -> None:
    """Print the score, margin and cost of each method in `comparison`, without its pairs."""
    rows = comparison.method_rows
    for table in (
        tables.build_method_table(rows),
        tables.build_margin_table(rows),
        tables.build_cost_table(rows),
        tables.build_key_table(comparison.key),
    ):
        if len(table) > 1:
            print_text(formats.format_text_table(table) + "\n")
    _, format_paragraph = formats.STYLES["table"]
    print_text(format_paragraph(tables.format_method_legend(rows)))
    _print_warnings(comparison.warnings)


def _print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(escape_control_characters(f"warning: {warning}"), err=True)


def print_run(run: Run) -> None:
    """Print the champion, scores, paired tests, usage and warnings of `run`."""
    if run.meta.get("champion"):
        champion = run.best.but(name=None)
        is_short = len(champion.steps) <= _MAX_PRINTED_STEPS
        description = (
            format_procedure(champion) if is_short else f"It is {summarize_procedure(champion)}."
        )
        print_text(f"Champion ({run.folder / 'best.json'})\n{description}\n")
    if lines := format_evolution(summarize_evolution(run)):
        print_text("\n".join(lines) + "\n")

    comparison = compare(run)
    main_tests = [test for test in comparison.tests if test["a"] == comparison.tests[0]["a"]]
    for table in (
        tables.build_score_table(comparison.scores),
        tables.build_pair_table(main_tests, counts=False),
        tables.build_drop_table(compute_accuracy_drops(run)),
    ):
        if len(table) > 1:
            print_text(formats.format_text_table(table) + "\n")

    if sentence := describe_price_comparison(main_tests):
        print_text(sentence + "\n")

    usage, search_usage = run.meta["usage"], run.meta.get("search_charged")
    search_suffix = f" ({search_usage['tokens']:,.0f} to the search)" if search_usage else ""
    print_text(
        f"Tokens: {usage['charged']['tokens']:,.0f} charged{search_suffix},"
        f" {usage['newly_spent']['tokens']:,.0f} newly spent, in {usage['seconds']:,.0f} s."
    )
    if charged_dollars := tables.format_dollars(usage["charged"].get("dollars") or None):
        search_suffix = (
            f" ({tables.format_dollars(search_usage['dollars'])} to the search)"
            if search_usage
            else ""
        )
        new_dollars = tables.format_dollars(usage["newly_spent"]["dollars"])
        print_text(f"Dollars: {charged_dollars} charged{search_suffix}, {new_dollars} newly spent.")
    if billed := usage.get("billed"):
        print_text(
            f"Billed over all commands, with failed and interrupted calls: at most"
            f" {tables.format_dollars(billed['dollars'])} for {billed['calls']:,.0f} calls."
        )
    print_text(f"Report: {run.folder / 'report.html'}")
    _print_warnings(list_warnings(run))


def print_estimate(stages: Mapping[str, Mapping[str, float]]) -> None:
    """Print the estimated cost of each of `stages`, with its bounds."""
    units = [unit for unit in stages["total"] if not unit.startswith(("min_", "max_"))]
    rows = [
        [stage, *(format_estimate(cost, unit) for unit in units)] for stage, cost in stages.items()
    ]
    print_table([["estimate", *units], *rows])


def print_execution(execution: Execution) -> None:
    """Print each step's trace in `execution`, and its answer."""
    for step in execution.steps:
        calls = [{"text": reply.text} for _, reply in step.calls]
        print_text(format_step_trace(vars(step) | {"calls": calls}))
    if not execution.failure:
        print_text(f"Answer: {json.dumps(execution.steps[-1].outputs, ensure_ascii=False)}")
