"""The chart of each system's accuracy on each task."""

from matplotlib.figure import Figure

from evoproc.analysis.statistics import compute_wilson_interval
from experiments.suite.results import SYSTEMS

# In the order of `SYSTEMS`: ours in orange, the peers in blue, the baselines in gray.
_COLORS = ("#c2570c", "#f0a868", "#9dbfee", "#5590e0", "#1c4a8c", "#c4c8cf", "#8b919c")
_BAR_WIDTH = 1 / (len(SYSTEMS) + 1.5)


def draw_chart(tasks, path):
    """Save a bar chart to `path`. `tasks` maps a task's name to its `SystemResult`s by name."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes = figure.subplots()
    for index, (name, color) in enumerate(zip(SYSTEMS, _COLORS, strict=True)):
        results = [systems[name] for systems in tasks.values()]
        offset = (index - (len(SYSTEMS) - 1) / 2) * _BAR_WIDTH
        positions = [task_index + offset for task_index in range(len(tasks))]
        accuracies = [result.accuracy for result in results]
        axes.bar(positions, accuracies, _BAR_WIDTH, color=color, label=name)
        intervals = [
            compute_wilson_interval(sum(result.scores), len(result.rows)) for result in results
        ]
        axes.vlines(positions, *zip(*intervals, strict=True), color="#333333", linewidth=0.7)
    axes.set_xticks(range(len(tasks)), [name.replace("_", "\n", 1) for name in tasks])
    axes.set(ylim=(0, 1), ylabel="test accuracy, with its 95% interval")
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(SYSTEMS), frameon=False)
    figure.savefig(path)
