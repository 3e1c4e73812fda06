"""`report`: writing the HTML page."""

import base64
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import jinja2

from evoproc.analysis import breakdowns, formats, tables
from evoproc.analysis.comparison import Comparison, compare
from evoproc.analysis.reporting import charts, headline, sections
from evoproc.analysis.reporting.explanation import build_explanation_sections
from evoproc.analysis.reporting.figure_layout import Chart
from evoproc.analysis.reporting.reproduction import build_reproductions
from evoproc.analysis.reporting.trace_data import MAX_LISTED_QUESTIONS, build_trace_data
from evoproc.analysis.run_labels import build_run_titles
from evoproc.analysis.run_settings import is_search
from evoproc.analysis.stored_run import (
    Row,
    RunLike,
    StoredRun,
    list_run_directories,
    open_runs,
)
from evoproc.analysis.sweep_index import list_failure_notes
from evoproc.common.errors import InputError
from evoproc.common.files import write_text

REPORT_NAME = "report.html"
_MARKER = b"<title>evoproc report: "
_MAX_MARKER_OFFSET = 2000
_MAX_DOWNLOAD_NAME_LENGTH = 80


def report(*runs: RunLike, out: str | Path | None = None, against: str | None = None) -> Path:
    """Write one offline HTML report of one run or several, finished or not.

    Args:
        runs: Run directories, `Run`s, or a sweep directory.
        out: The output file. By default report.html, inside the directory if only one is given.
            Only an earlier report is overwritten.
        against: The method that the others are tested against, as in `compare`.

    Returns:
        The file's path.

    Example:
        evoproc.report("runs/mine", "runs/cot", out="both.html")
    """
    opened_runs = open_runs(runs)
    paths = [Path(run) for run in runs if not isinstance(run, StoredRun)]
    sweep_directories = [path for path in paths if list_run_directories(path)]
    directory = Path()
    if len(runs) == 1 and sweep_directories:
        directory = sweep_directories[0]
    elif len(opened_runs) == 1:
        directory = opened_runs[0].folder
    path = Path(out) if out else directory / REPORT_NAME
    return write_report(opened_runs, path, against, sweep_directories)


def write_report(
    runs: Sequence[StoredRun],
    path: Path,
    against: str | None = None,
    sweep_directories: Sequence[Path] = (),
) -> Path:
    """Write the report of `runs` to `path`, and note the failed cells of `sweep_directories`."""
    check_report_path(path)
    # Searches come first, so that the order of a search and a baseline does not matter.
    comparison = compare(*sorted(runs, key=lambda run: not is_search(run)), against=against)
    included_names = {run.folder.name for run in runs if run.rows}
    notes = list(comparison.notes)
    for directory in sweep_directories:
        notes += list_failure_notes(directory, included_names)
    page = _render_page(replace(comparison, notes=notes))
    write_text(path, _number_repeated_downloads(page))
    return path


def check_report_path(path: Path) -> None:
    """Raise `InputError` if `path` exists and is not a report."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if _MARKER in file.read(_MAX_MARKER_OFFSET):
                return
    raise InputError(f"{path} exists and is not an evoproc report; give another --out")


def _render_page(comparison: Comparison) -> str:
    runs = comparison.runs
    titles = build_run_titles(runs)
    # Each run of a grid has its own report, and all their traces would make one page too large.
    systems = [] if comparison.is_grid else comparison.systems
    subjects = {system.label for system in headline.select_subjects(comparison)}
    is_truncated = any(len(system.rows) > MAX_LISTED_QUESTIONS for system in systems)
    return _load_template().render(
        title=", ".join(dict.fromkeys(run.meta["about"]["benchmark"] for run in runs)),
        models=list(dict.fromkeys(run.meta["about"]["model"] for run in runs)),
        headlines=headline.build_headlines(comparison),
        comparison=comparison,
        has_method_tables=tables.needs_method_table(comparison)
        or headline.has_pooled_headline(comparison),
        subject_tests=[test for test in comparison.tests if test["a"] in subjects],
        results_charts=_draw_results_charts(comparison),
        curves=_build_curve_sections(comparison),
        breakdowns=[
            tables.build_breakdown_table(breakdowns.compute_breakdown(systems, column))
            for column in breakdowns.list_grouping_columns(systems)
        ],
        runs=[
            sections.build_run_section(run, title, f": {title}" if len(runs) > 1 else "")
            for run, title in zip(runs, titles, strict=True)
            if not comparison.is_grid
        ],
        explanation=build_explanation_sections(runs, titles, systems),
        reproductions=build_reproductions(runs, titles),
        data=build_trace_data(systems) if systems else None,
        question_limit=MAX_LISTED_QUESTIONS if is_truncated else 0,
        tables=tables,
        formats=formats,
    )


def _group_by_column(rows: Sequence[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["column"]].append(row)
    return groups


def _draw_results_charts(comparison: Comparison) -> dict[str, Chart]:
    """Return the charts by file name: one of all systems or, for a grid, one for each column."""
    if comparison.is_grid:
        return {
            f"results {column}": charts.draw_results_chart(
                f"Test results on {column}", [row["method"] for row in rows], rows
            )
            for column, rows in _group_by_column(comparison.method_rows).items()
        }
    if not comparison.scores:
        return {}
    names = [score["procedure"] for score in comparison.scores]
    return {"results": charts.draw_results_chart("Test results", names, comparison.scores)}


def _build_curve_sections(comparison: Comparison) -> list[Row]:
    references = {
        row["column"]: row for row in comparison.method_rows if row["method"] == row["against"]
    }
    curves = []
    for column, points in _group_by_column(comparison.curve_points).items():
        reference = references.get(column)
        if reference and any(point["method"] == reference["method"] for point in points):
            reference = None  # it has a curve
        chart = charts.draw_curve_chart(f"Learning curves on {column}", points, reference)
        curves.append({"column": column, "chart": chart, "table": tables.build_curve_table(points)})
    return curves


def _slugify(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower())[:_MAX_DOWNLOAD_NAME_LENGTH].strip("-")


def _number_repeated_downloads(page: str) -> str:
    """Return `page` with a distinct file name in each download link."""
    counts: Counter[str] = Counter()

    def number_link(link: re.Match[str]) -> str:
        counts[link[0]] += 1
        return link[0] if counts[link[0]] == 1 else f"{link[1]}.{counts[link[0]]}{link[2]}"

    return re.sub(r'(<a download="[^"]*)(\.\w+")', number_link, page)


def _encode_data_url(content: str | bytes, media_type: str) -> str:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


@cache
def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "percent": tables.format_percent,
        "slug": _slugify,
        "data_url": _encode_data_url,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html")
