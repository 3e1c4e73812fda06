"""How much accuracy each procedure loses when a problem's numbers change."""

from collections import defaultdict
from statistics import fmean

from evoproc.analysis.statistics import compute_mean_interval
from evoproc.analysis.stored_run import Row, StoredRun

VARIANTS = "variants"


def compute_accuracy_drops(run: StoredRun) -> list[Row]:
    """Return the drop of each procedure in `run`. A problem counts once, with all its variants."""
    originals = {}
    variants: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in run.rows:
        if row["split"] != VARIANTS:
            originals[row["procedure"], row["example_id"]] = row["score"]
        elif row["cluster"] and (row["procedure"], row["cluster"]) in originals:
            variants[row["procedure"]][row["cluster"]].append(row["score"])

    rows = []
    for name, problems in variants.items():
        before = [originals[name, source] for source in problems]
        after = [fmean(scores) for scores in problems.values()]
        low, high = compute_mean_interval(
            [old - new for old, new in zip(before, after, strict=True)]
        )
        rows.append(
            {
                "procedure": name,
                "problems": len(problems),
                "variants": sum(map(len, problems.values())),
                "original_accuracy": fmean(before),
                "variant_accuracy": fmean(after),
                "drop": fmean(before) - fmean(after),
                "ci_low": low,
                "ci_high": high,
            }
        )
    return rows
