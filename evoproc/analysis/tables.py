"""The tables of a comparison, with their numbers formatted as text."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial

from evoproc.analysis import formats
from evoproc.analysis.comparison import Comparison
from evoproc.analysis.formats import Table
from evoproc.analysis.pairs import is_significant
from evoproc.analysis.stored_run import METRIC_PREFIX, Row
from evoproc.common.errors import Outcome

Columns = dict[str, Callable[[Row], str]]  # by title, the function from a row to its cell


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}%"


def format_points(fraction: float) -> str:
    return f"{100 * fraction:+z.1f}"


def format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_dollars(amount: float | None) -> str:
    """Return `amount` in cents from $1, and below that with three significant digits."""
    if amount is None:
        return ""
    return f"${amount:,.2f}" if amount >= 1 else f"${Decimal(f'{amount:.3g}'):f}"


def format_interval(row: Row) -> str:
    return f"{100 * row['ci_low']:.1f} to {100 * row['ci_high']:.1f}"


def format_signed_interval(row: Row) -> str:
    return f"{format_points(row['ci_low'])} to {format_points(row['ci_high'])}"


def format_seeds(row: Row) -> str:
    return ", ".join(map(str, row["seeds"]))


def build_table(columns: Columns, rows: Sequence[Row]) -> Table:
    """Return the titles of `columns`, and their cells for each of `rows`."""
    return [list(columns), *([get_cell(row) for get_cell in columns.values()] for row in rows)]


def build_pivot_table(
    title: str, rows: Sequence[Row], row_key: str, column_key: str, get_cell: Callable[[Row], str]
) -> Table:
    """Return `get_cell` of each of `rows`, arranged by its `row_key` and `column_key`."""
    cells = {(row[row_key], row[column_key]): get_cell(row) for row in rows}
    columns = list(dict.fromkeys(row[column_key] for row in rows))
    names = dict.fromkeys(row[row_key] for row in rows)
    body = ([name, *(cells.get((name, column), "") for column in columns)] for name in names)
    return [[title, *columns], *body]


def _make_text_columns(*keys: str) -> Columns:
    def make_column(key: str) -> Callable[[Row], str]:
        return lambda row: str(row[key])

    return {key.replace("_", " "): make_column(key) for key in keys}


def build_score_table(scores: Sequence[Row]) -> Table:
    """Return the table of `scores`, with a column for each failure outcome that occurs."""
    failures = [
        outcome.value
        for outcome in Outcome
        if outcome is not Outcome.CORRECT and any(score[outcome] for score in scores)
    ]
    is_graded = any(abs(row["accuracy"] - row["correct"] / row["n"]) > 1e-9 for row in scores)
    columns = _make_text_columns("procedure", "n")
    columns["mean score" if is_graded else "accuracy"] = lambda row: format_percent(row["accuracy"])
    columns["95% interval"] = format_interval
    if any("macro_f1" in score for score in scores):
        columns["macro-F1"] = lambda row: (
            format_percent(row["macro_f1"]) if "macro_f1" in row else ""
        )
    for key in dict.fromkeys(key for row in scores for key in row if key.startswith(METRIC_PREFIX)):
        columns[key] = partial(_format_metric, key)
    columns |= _make_text_columns(*failures)
    columns["calls/question"] = lambda row: f"{row['calls_per_question']:.1f}"
    columns["tokens/question"] = lambda row: f"{row['tokens_per_question']:,.0f}"
    if any(score["dollars_per_question"] is not None for score in scores):
        columns["price/question"] = lambda row: format_dollars(row["dollars_per_question"])
    return build_table(columns, scores)


def _format_metric(key: str, row: Row) -> str:
    return f"{row[key]:,.4g}" if key in row else ""


def build_pair_table(tests: Sequence[Row], counts: bool = True) -> Table:
    """Return the table of paired `tests`; with `counts`, also their 2x2 tables."""
    columns = _make_text_columns("a", "b")
    columns["a - b (points)"] = lambda row: format_points(row["difference"])
    columns["95% interval"] = format_signed_interval
    if counts:
        columns |= _make_text_columns("n", "both_right", "only_a", "only_b", "both_wrong")
    columns["p"] = lambda row: format_p_value(row["p_value"])
    columns["Holm p"] = lambda row: format_p_value(row["p_holm"])
    return build_table(columns | _make_text_columns("verdict"), tests)


def build_seed_table(seed_groups: Sequence[Row]) -> Table:
    columns = _make_text_columns("procedure") | {
        "seeds": format_seeds,
        "mean accuracy": lambda row: format_percent(row["mean"]),
        "sd": lambda row: format_percent(row["sd"]),
        "lowest": lambda row: format_percent(row["min"]),
        "highest": lambda row: format_percent(row["max"]),
    }
    return build_table(columns, seed_groups)


def build_curve_table(points: Sequence[Row]) -> Table:
    columns = _make_text_columns("method") | {
        "search tokens": lambda row: f"{row['search_tokens']:,.0f}",
        "mean accuracy": lambda row: format_percent(row["accuracy"]),
        "lowest": lambda row: format_percent(row["lowest"]),
        "highest": lambda row: format_percent(row["highest"]),
        "seeds": format_seeds,
    }
    return build_table(columns, points)


def build_drop_table(drops: Sequence[Row]) -> Table:
    columns = _make_text_columns("procedure", "problems", "variants") | {
        "original": lambda row: format_percent(row["original_accuracy"]),
        "new numbers": lambda row: format_percent(row["variant_accuracy"]),
        "drop (points)": lambda row: format_points(row["drop"]),
        "95% interval": format_signed_interval,
    }
    return build_table(columns, drops)


def build_method_table(rows: Sequence[Row]) -> Table:
    def format_cell(row: Row) -> str:
        accuracy, low, high = (100 * row[key] for key in ("accuracy", "ci_low", "ci_high"))
        return f"{accuracy:.1f} [{low:.1f}, {high:.1f}]"

    return build_pivot_table("score (%)", rows, "method", "column", format_cell)


def build_margin_table(rows: Sequence[Row]) -> Table:
    def format_cell(row: Row) -> str:
        keys = ("difference", "difference_low", "difference_high")
        difference, low, high = (format_points(row[key]) for key in keys)
        return f"{difference} [{low}, {high}]{'*' * is_significant(row)}"

    tested = [row for row in rows if row["difference"] is not None]
    title = f"points over {tested[0]['against']}" if tested else ""
    return build_pivot_table(title, tested, "method", "column", format_cell)


def build_cost_table(rows: Sequence[Row]) -> Table:
    def format_cell(row: Row) -> str:
        price = format_dollars(row["dollars_per_question"])
        return f"{row['tokens_per_question']:,.0f}" + f" ({price})" * bool(price)

    return build_pivot_table("tokens/question", rows, "method", "column", format_cell)


def build_key_table(key: Mapping[str, str]) -> Table:
    return [["name", "settings"], *map(list, key.items())]


def format_method_legend(rows: Sequence[Row]) -> str:
    """Return the caption of the method and margin tables of `rows`."""
    seed_count = max(row["seeds"] for row in rows)
    seeds = f" and seeds (up to {seed_count})" if seed_count > 1 else ""
    return (
        f"Brackets are 95% intervals over questions{seeds}. * is p < 0.05 after Holm's correction."
    )


def build_breakdown_table(groups: Sequence[Row]) -> Table:
    def format_cell(row: Row) -> str:
        return f"{format_percent(row['accuracy'])} of {row['n']} ({format_interval(row)})"

    title = groups[0]["column"] if groups else ""
    return build_pivot_table(title, groups, "value", "procedure", format_cell)


def build_confusion_table(metrics: Row) -> Table:
    confusion = metrics["confusion"]
    answers = list(next(iter(confusion.values())))
    rows = ([gold, *map(str, counts.values())] for gold, counts in confusion.items())
    return [[f"{metrics['procedure']}: gold \\ answer", *answers], *rows]


def render_comparison(comparison: Comparison, style: str, *, pooled: bool = False) -> str:
    """Return `comparison` in `style`. With `pooled`, the method tables are always included."""
    if style == "csv":
        return _render_csv(comparison)
    format_table, format_paragraph = formats.STYLES[style]
    tables, notes = [], list(comparison.notes)
    if not comparison.is_grid:
        tables += [build_score_table(comparison.scores), build_pair_table(comparison.tests)]
        tables.append(build_seed_table(comparison.seed_groups))
        tables += map(build_confusion_table, comparison.classes)
    if (rows := comparison.method_rows) and (pooled or needs_method_table(comparison)):
        tables += [build_method_table(rows), build_margin_table(rows), build_cost_table(rows)]
        notes.insert(0, format_method_legend(rows))
    tables += [build_breakdown_table(comparison.groups), build_key_table(comparison.key)]
    blocks = [format_table(table) for table in tables if len(table) > 1]
    return "\n\n".join([*blocks, *map(format_paragraph, notes)])


def needs_method_table(comparison: Comparison) -> bool:
    """Return whether `comparison` has many systems, several seeds or several columns."""
    columns = {row["column"] for row in comparison.method_rows}
    return comparison.is_grid or bool(comparison.seed_groups) or len(columns) > 1


def _render_csv(comparison: Comparison) -> str:
    """Return one table, whose first column gives the kind of each row."""
    rows_by_kind = {
        "procedure": comparison.scores,
        "pair": comparison.tests,
        "seeds": comparison.seed_groups,
        "method": comparison.method_rows if needs_method_table(comparison) else [],
        "group": comparison.groups,
        "curve": comparison.curve_points,
        "key": [{"name": name, "settings": text} for name, text in comparison.key.items()],
    }
    rows = [{"row": kind} | row for kind, group in rows_by_kind.items() for row in group]
    header = list(dict.fromkeys(key for row in rows for key in row))
    return formats.format_csv([header, *([row.get(key) for key in header] for row in rows)])
