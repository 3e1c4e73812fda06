"""Methods on each benchmark and model, pooled over their seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from evoproc.analysis import pairs, statistics
from evoproc.analysis.generalization import VARIANTS
from evoproc.analysis.pooling import Scores, pool_seeds
from evoproc.analysis.stored_run import Row
from evoproc.analysis.systems import (
    QuestionKey,
    System,
    get_group_key,
    summarize_costs,
    summarize_scores,
)
from evoproc.common.errors import InputError
from evoproc.common.files import format_suggestion

_DIFFERENCE_KEYS = ("difference", "difference_low", "difference_high", "p_value")


@dataclass(frozen=True)
class Cell:
    """One method on one benchmark and model, with one of `members` for each seed."""

    method: str
    column: str
    members: list[System]

    @property
    def name(self) -> str:
        return self.members[0].name

    @property
    def fingerprint(self) -> tuple[str, ...]:
        return tuple(sorted(member.fingerprint for member in self.members))

    @property
    def questions(self) -> list[QuestionKey]:
        """The questions that all members have."""
        first, *others = self.members
        return [key for key in first.rows if all(key in other.rows for other in others)]

    def compute_group_scores(self, questions: Sequence[QuestionKey]) -> Scores:
        """Return each member's mean score on each group of dependent `questions`."""
        indices: dict[str, int] = {}
        rows = self.members[0].rows
        groups = [indices.setdefault(get_group_key(rows[key]), len(indices)) for key in questions]
        by_seed = [[member.rows[key]["score"] for key in questions] for member in self.members]
        return np.array([np.bincount(groups, scores) / np.bincount(groups) for scores in by_seed])


def group_into_cells(systems: Sequence[System]) -> list[Cell]:
    """Return the cells of `systems`. Methods with one procedure name are adjacent."""
    groups: dict[tuple[str, str], dict[int, System]] = defaultdict(dict)
    for system in systems:
        if system.split != VARIANTS:
            groups[system.method, system.column].setdefault(system.seed, system)
    cells = [Cell(*key, _drop_copies(list(group.values()))) for key, group in groups.items()]
    names = list(dict.fromkeys(cell.name for cell in cells))
    return sorted(cells, key=lambda cell: names.index(cell.name))


def _drop_copies(members: list[System]) -> list[System]:
    """A copy of a fixed procedure's results is no further evidence.

    Two seeds of a search that find the same champion are two outcomes, and both count.
    """
    if members[0].is_search_product or len({member.procedure_hashes for member in members}) > 1:
        return members
    originals: dict[str, System] = {}
    for member in members:
        originals.setdefault(member.fingerprint, member)
    return list(originals.values())


def build_method_rows(
    cells: Sequence[Cell], against: str | None, paired_tests: Sequence[Row] = ()
) -> list[Row]:
    """Return the mean of each of `cells`, and its difference from the method `against`.

    A pair that is among `paired_tests` keeps its corrected p-value, so that it has one verdict.
    """
    reference_method = select_reference_method(cells, against)
    references = {cell.column: cell for cell in cells if cell.method == reference_method}
    rows = [
        _summarize_cell(cell) | _compare_cells(cell, references.get(cell.column)) for cell in cells
    ]
    tested = [
        (row, cell, references[cell.column])
        for row, cell in zip(rows, cells, strict=True)
        if row["p_value"] is not None
    ]
    pairs.add_holm_p_values(
        [row for row, _, _ in tested],
        [
            None if cell.fingerprint == other.fingerprint else (cell.fingerprint, other.fingerprint)
            for _, cell, other in tested
        ],
    )
    p_values = {frozenset((test["a"], test["b"])): test["p_holm"] for test in paired_tests}
    for row, cell, reference in tested:
        labels = frozenset(member.label for member in (*cell.members, *reference.members))
        row["p_holm"] = p_values.get(labels, row["p_holm"])
    return [row | {"against": reference_method} for row in rows]


def select_reference_method(cells: Sequence[Cell], against: str | None) -> str | None:
    """Return the method that `against` names; by default the first `cot`, or the last method."""
    methods = list(dict.fromkeys(cell.method for cell in cells))
    cot_methods = [cell.method for cell in cells if cell.name == "cot"]
    if against in (None, "cot") and cot_methods:
        return "cot" if "cot" in cot_methods else cot_methods[0]
    if against is None:
        return methods[-1] if methods else None
    for exact_name in (against, f"best [{against}]"):
        if exact_name in methods:
            return exact_name
    matches = [method for method in methods if against in method]
    champions = [method for method in matches if method.startswith("best ")]
    matches = champions if len(champions) == 1 else matches
    if len(matches) != 1:
        raise InputError(
            f"--against must name one method, but {against!r} matches {len(matches)};"
            f" {format_suggestion(against, matches or methods)}"
        )
    return matches[0]


def _summarize_cell(cell: Cell) -> Row:
    first = cell.members[0]
    score = summarize_scores(list(first.rows.values()))
    if len(cell.members) > 1 and (questions := cell.questions):
        estimate = pool_seeds(cell.compute_group_scores(questions))
        score = {
            "n": len(questions),
            "accuracy": estimate.mean,
            "ci_low": estimate.low,
            "ci_high": estimate.high,
        }
    search_tokens = [
        member.run.meta["search_charged"]["tokens"]
        for member in cell.members
        if member.name == "best" and member.run.meta.get("search_charged")
    ]
    return {
        "method": cell.method,
        "column": cell.column,
        "seeds": len(cell.members),
        **score,
        **summarize_costs([row for member in cell.members for row in member.rows.values()]),
        "search_tokens": fmean(search_tokens) if search_tokens else None,
    }


def _compare_cells(cell: Cell, reference: Cell | None) -> Row:
    difference: Row = dict.fromkeys((*_DIFFERENCE_KEYS, "p_holm", "paired_n"))
    if reference is None or reference is cell:
        return difference
    result_pairs = pairs.pair_results(cell.members[0], reference.members[0], pairs.Mismatches())
    reference_questions = set(reference.questions)
    questions = [key for key in cell.questions if key in reference_questions]
    if not (result_pairs and questions):
        return difference
    if len(cell.members) == len(reference.members) == 1:
        test = pairs.compute_paired_test(result_pairs)
        values = (test["difference"], test["ci_low"], test["ci_high"], test["p_value"])
    else:
        scores = cell.compute_group_scores(questions)
        reference_scores = reference.compute_group_scores(questions)
        estimate = pool_seeds(scores, reference_scores)
        differences = (scores.mean(axis=0) - reference_scores.mean(axis=0)).tolist()
        # Student's test is anticonservative on a few binary scores, so the exact test bounds it.
        exact_p_value = statistics.compute_sign_flip_p_value(differences, range(len(differences)))
        values = (estimate.mean, estimate.low, estimate.high, max(estimate.p_value, exact_p_value))
    return (
        difference | dict(zip(_DIFFERENCE_KEYS, values, strict=True)) | {"paired_n": len(questions)}
    )


def build_seed_rows(cells: Sequence[Cell]) -> list[Row]:
    """Return the spread of accuracy over seeds, for each of `cells` that has several."""
    rows = []
    has_several_columns = len({cell.column for cell in cells}) > 1
    for cell in (cell for cell in cells if len(cell.members) > 1):
        means = [summarize_scores([*member.rows.values()])["accuracy"] for member in cell.members]
        rows.append(
            {
                "procedure": cell.method + f" on {cell.column}" * has_several_columns,
                "seeds": [member.seed for member in cell.members],
                "mean": fmean(means),
                "sd": stdev(means),
                "min": min(means),
                "max": max(means),
                "runs": [member.label for member in cell.members],
            }
        )
    return rows


def build_curve_rows(cells: Sequence[Cell]) -> list[Row]:
    """Return the learning curve of each champion in `cells`, averaged over its seeds.

    A point's `seeds` are those that had an incumbent at that share of their search.
    """
    rows = []
    for cell in (cell for cell in cells if cell.name == "best"):
        points_by_share = defaultdict(list)
        for member in cell.members:
            for point in member.run.meta.get("curve", ()):
                points_by_share[point["share"]].append((member.seed, point))
        for _, points in sorted(points_by_share.items()):
            accuracies = [point["accuracy"] for _, point in points]
            rows.append(
                {
                    "method": cell.method,
                    "column": cell.column,
                    "search_tokens": fmean(point["tokens"] for _, point in points),
                    "accuracy": fmean(accuracies),
                    "lowest": min(accuracies),
                    "highest": max(accuracies),
                    "seeds": [seed for seed, _ in points],
                }
            )
    return rows
