"""The report's charts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from evoproc.analysis.reporting.figure_layout import (
    FIGURE_WIDTH,
    LINE_HEIGHT,
    PADDING,
    Chart,
    apply_chart_style,
    count_lines,
    create_axes,
    export_chart,
    measure_text,
    set_ticks,
    wrap_labels,
)
from evoproc.analysis.stored_run import Row
from evoproc.analysis.tables import format_percent, format_seeds
from evoproc.store.records import CandidateRecord, CandidateState

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_BLUE, _ORANGE, _GRAY, _DARK_GRAY = "#2563b8", "#c2570c", "#9aa7b8", "#566273"
_MARKERS = "os^Dv<>"  # 7, so that with 10 colors 70 curves have distinct styles
_MAX_CANDIDATE_POINTS = 300
_MAX_ROW_LABEL_WIDTH = 160
_LEGEND_LABEL_WIDTH = FIGURE_WIDTH - 50
_PLOT_HEIGHT = 160
_Y_AXIS_WIDTH = 52
_MIN_SCORE_MARGIN = 0.005
_MIN_LOG_AXIS_RATIO = 100


@apply_chart_style()
def draw_results_chart(title: str, names: Sequence[str], scores: Sequence[Row]) -> Chart:
    """Return a row for each of `names`, with the accuracy and interval in `scores`."""
    labels = wrap_labels(names, _MAX_ROW_LABEL_WIDTH)
    heights = [LINE_HEIGHT * count_lines(label) + PADDING for label in labels]
    positions = [end - height / 2 for end, height in zip(accumulate(heights), heights, strict=True)]
    axes = create_axes(title, max(map(measure_text, labels)) + 3 * PADDING, sum(heights))
    lows, highs = ([score[key] for score in scores] for key in ("ci_low", "ci_high"))
    axes.hlines(positions, lows, highs, _BLUE, alpha=0.45, lw=5, capstyle="butt", gid="intervals")
    axes.plot([score["accuracy"] for score in scores], positions, "o", c=_BLUE, ms=5, clip_on=False)
    axes.set_yticks(positions, labels)
    axes.set(xlabel="score, with its 95% interval", xlim=(0, 1), ylim=(sum(heights), 0))
    set_ticks(axes.xaxis, 0, 1, is_percent=True)
    return export_chart(title, axes)


@apply_chart_style()
def draw_curve_chart(title: str, points: Sequence[Row], reference: Row | None) -> Chart:
    """Return a learning curve for each method in `points`, and a line at the `reference` method."""
    curves = defaultdict(list)
    for point in points:
        curves[point["method"]].append(point)
    names = [_describe_curve(method, curve) for method, curve in curves.items()]
    labels = wrap_labels(
        [*names, *([reference["method"]] if reference else [])], _LEGEND_LABEL_WIDTH
    )
    axes = create_axes(title, _Y_AXIS_WIDTH, _PLOT_HEIGHT, _measure_legend(labels))

    handles: list[Artist] = []
    tooltips: dict[str, str] = {}
    for index, (method, curve) in enumerate(curves.items()):
        style: dict[str, Any] = {"color": f"C{index}", "marker": _MARKERS[index % len(_MARKERS)]}
        tokens, means, lowest, highest = (
            [point[key] for point in curve]
            for key in ("search_tokens", "accuracy", "lowest", "highest")
        )
        handles += axes.plot(tokens, means, ms=4, **style)
        axes.fill_between(tokens, lowest, highest, color=style["color"], alpha=0.15, lw=0)
        seed_count = max(len(point["seeds"]) for point in curve)
        for point, position in zip(curve, zip(tokens, means, strict=True), strict=True):
            gid = f"point-{len(tooltips)}"
            face_color = style["color"] if len(point["seeds"]) == seed_count else "white"
            axes.plot(*position, ms=5, mfc=face_color, gid=gid, clip_on=False, **style)
            accuracy = format_percent(point["accuracy"])
            tooltips[gid] = f"{method}: {accuracy}, seeds {format_seeds(point)}"

    scores = [point[key] for point in points for key in ("lowest", "highest")]
    if reference:
        scores.append(reference["accuracy"])
        handles.append(axes.axhline(reference["accuracy"], color=_DARK_GRAY, ls="--", lw=1))
    axes.set(xlabel="search tokens", ylabel="test score")
    _set_cost_range(axes, [point["search_tokens"] for point in points])
    _set_score_range(axes, scores)
    _add_legend(axes, handles, labels)
    return export_chart(title, axes, tooltips)


def _describe_curve(method: str, curve: Sequence[Row]) -> str:
    fewest, *_, most = sorted(len(point["seeds"]) for point in (*curve, curve[0]))
    seeds = "1 seed" if most == 1 else f"{most} seeds"
    return f"{method}, {seeds}" + (" (hollow points: fewer)" if fewest < most else "")


def get_estimated_accuracy(candidate: CandidateRecord) -> float:
    """Return the estimate of `candidate`; in format 1, which has none, its training accuracy."""
    return (candidate.train_accuracy or 0) if candidate.forecast is None else candidate.forecast


@apply_chart_style()
def draw_candidates_chart(
    title: str,
    candidates: Sequence[CandidateRecord],
    names: Mapping[str, str],
    front: Sequence[str],
) -> Chart:
    """Return `candidates` by cost and estimated accuracy. `names` and `front` are by hash."""
    is_priced = any(candidate.dollars_per_question for candidate in candidates)
    positions = {
        candidate.hash: (
            1000 * (candidate.dollars_per_question or 0)
            if is_priced
            else candidate.tokens_per_question,
            get_estimated_accuracy(candidate),
        )
        for candidate in candidates
    }
    front_positions = sorted(positions[key] for key in front if key in positions)
    has_front = len(front_positions) > 1
    champions = [record for record in candidates if record.fate is CandidateState.CHAMPION]
    finalists = [record for record in candidates if record.fate is CandidateState.FINALIST]
    labels = ["accuracy-cost front"] * has_front + ["champion"] * len(champions)
    axes = create_axes(title, _Y_AXIS_WIDTH, _PLOT_HEIGHT, _measure_legend(labels))

    tooltips = {}
    by_example_count = sorted(candidates, key=lambda candidate: -candidate.train_n)
    for candidate in by_example_count[:_MAX_CANDIDATE_POINTS]:
        gid, size = (
            f"point-{candidate.hash}",
            3 + 5 * candidate.train_n / by_example_count[0].train_n,
        )
        axes.plot(*positions[candidate.hash], "o", c=_GRAY, ms=size, gid=gid, clip_on=False)
        tooltips[gid] = (
            f"{names[candidate.hash]}: estimated {get_estimated_accuracy(candidate):.0%},"
            f" {candidate.train_accuracy:.0%} of {candidate.train_n} questions, {candidate.fate}"
        )
    handles: list[Artist] = []
    if has_front:
        handles += axes.plot(*zip(*front_positions, strict=True), drawstyle="steps-post", c=_BLUE)
    for champion in champions:
        handles += axes.plot(*positions[champion.hash], "*", ms=10, c=_ORANGE, clip_on=False)

    unit = "dollars per 1,000 questions" if is_priced else "discounted tokens per question"
    axes.set(xlabel=unit, ylabel="estimated accuracy")
    costs, scores = zip(*positions.values(), strict=True)
    _set_cost_range(axes, costs, allow_log_scale=is_priced)
    _set_score_range(axes, scores)
    numbered = {
        names[record.hash].split()[0]: positions[record.hash] for record in champions + finalists
    }
    _annotate_points(axes, numbered)
    _add_legend(axes, handles, labels)
    return export_chart(title, axes, tooltips)


def _annotate_points(axes: Axes, positions: Mapping[str, tuple[float, float]]) -> None:
    """Write each text beside its position, unless it would overlap an earlier one."""
    from matplotlib.transforms import Bbox

    boxes: list[Bbox] = []
    for text, position in positions.items():
        x, y = axes.transData.transform(position)
        width = measure_text(text)
        offset = PADDING if x + 2 * PADDING + width < FIGURE_WIDTH else -PADDING - width
        box = Bbox.from_bounds(x + offset, y, width, LINE_HEIGHT)
        if not box.count_overlaps(boxes):
            boxes.append(box)
            axes.annotate(text, position, (offset, -10), textcoords="offset points")


def _set_cost_range(axes: Axes, costs: Sequence[float], *, allow_log_scale: bool = False) -> None:
    if allow_log_scale and 0 < _MIN_LOG_AXIS_RATIO * min(costs) <= max(costs):
        axes.set(xscale="log", xlim=(min(costs) / 1.5, max(costs) * 1.5))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        return
    high = 1.05 * max(costs) or 1
    axes.set_xlim(0, high)
    set_ticks(axes.xaxis, 0, high)


def _set_score_range(axes: Axes, scores: Sequence[float]) -> None:
    margin = max(_MIN_SCORE_MARGIN, 0.08 * (max(scores) - min(scores)))
    low, high = min(scores) - margin, max(scores) + margin
    axes.set_ylim(low, high)
    set_ticks(axes.yaxis, max(0, low), min(1, high), is_percent=True)


def _measure_legend(labels: Sequence[str]) -> float:
    return sum(LINE_HEIGHT * count_lines(label) + 2 for label in labels) + PADDING


def _add_legend(axes: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    if handles:
        legend = axes.figure.legend(
            handles, [" "] * len(labels), loc="lower left", frameon=False, labelspacing=0.3
        )
        # Set afterwards, since matplotlib omits a label that starts with an underscore.
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)
