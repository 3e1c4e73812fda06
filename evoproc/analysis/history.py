"""The history of a search: the lineage of its results, and each operator's record."""

from collections import defaultdict
from statistics import fmean

from evoproc.analysis.stored_run import Row, StoredRun
from evoproc.analysis.tables import format_points
from evoproc.analysis.text_format import format_diff, list_changes, summarize_procedure
from evoproc.store import queries
from evoproc.store.records import CandidateRecord

_ENSEMBLE_OPERATORS = ("recombine", "judge")  # older runs may hold a `judge`

_Scores = dict[str, dict[str, float]]  # by procedure hash, then by example id


def get_candidate_names(run: StoredRun) -> dict[str, str]:
    """Return the display name of each candidate of `run` by hash, such as "#3 cot"."""
    names = {}
    for number, candidate in enumerate(run.candidate_records):
        procedure = run.procedures[candidate.hash]
        given_name = None if candidate.parents else procedure.name
        names[candidate.hash] = f"#{number} {given_name or summarize_procedure(procedure)}"
    return names


def list_champion_ancestors(run: StoredRun) -> list[CandidateRecord]:
    """Return the champion of `run` and all its ancestors, oldest first."""
    hashes, ancestors = {run.meta.get("champion")}, []
    for candidate in reversed(run.candidate_records):  # a parent precedes its children
        if candidate.hash in hashes:
            hashes.update(candidate.parents)
            ancestors.append(candidate)
    return ancestors[::-1]


def is_edit(candidate: CandidateRecord) -> bool:
    """Return whether `candidate` was made by editing its first parent, not as an ensemble."""
    return bool(candidate.parents) and candidate.operator not in _ENSEMBLE_OPERATORS


def build_lineage_tree(run: StoredRun) -> list[Row]:
    """Return the ancestry of the champion and the evolved starts of `run`, in depth-first order.

    Each node has its `name`, `hash` and `depth`. Below a root it is a parent of the node above it
    at one level less, and `edge` describes how that child was made from it: `operator`, `changes`,
    `diff`, and the `gain` over `gain_n` training questions, or by the search's estimates if that
    is 0. A candidate is expanded only once; later occurrences have `is_repeat`.
    """
    records = {record.hash: record for record in run.candidate_records}
    roots = {"best": run.best_hash, **run.meta.get("evolved", {})}
    names, scores = get_candidate_names(run), _load_train_scores(run)
    stack: list[tuple[CandidateRecord, CandidateRecord | None, int]] = [
        (records[key], None, 0) for key in reversed(dict.fromkeys(roots.values())) if key in records
    ]
    nodes, expanded = [], set()
    while stack:
        candidate, child, depth = stack.pop()
        is_repeat = candidate.hash in expanded
        nodes.append(
            {
                "name": names[candidate.hash],
                "hash": candidate.hash,
                "roles": [role for role, key in roots.items() if key == candidate.hash],
                "depth": depth,
                "is_repeat": is_repeat,
                "edge": child and _describe_edge(run, candidate, child, scores),
            }
        )
        expanded.add(candidate.hash)
        if not is_repeat:
            stack += [(records[key], candidate, depth + 1) for key in reversed(candidate.parents)]
    return nodes


def _describe_edge(
    run: StoredRun, parent: CandidateRecord, child: CandidateRecord, scores: _Scores
) -> Row:
    differences = _list_score_differences(scores, parent.hash, child.hash)
    edge: Row = {
        "operator": child.operator,
        "changes": [],
        "diff": None,
        "gain": fmean(differences) if differences else None,
        "gain_n": len(differences),
    }
    if not differences and child.forecast is not None and parent.forecast is not None:
        edge["gain"] = child.forecast - parent.forecast  # an ensemble is estimated, not run
    if is_edit(child):
        old, new = run.procedures[parent.hash], run.procedures[child.hash]
        edge |= {"changes": list_changes(old, new), "diff": format_diff(old, new)}
    if is_edit(child) and child.paired_n and parent.hash == child.parents[0]:
        # The sequential test excludes the examples that the proposer had read.
        edge |= {"gain": child.paired_gain, "gain_n": child.paired_n}
    return edge


def format_edge(edge: Row) -> str:
    """Return the operator, changes and gain of `edge`, from `build_lineage_tree`, as one line."""
    gain = "no shared questions"
    if edge["gain"] is not None:
        basis = f" on {edge['gain_n']} questions" if edge["gain_n"] else ", estimated"
        gain = f"{format_points(edge['gain'])} points{basis}"
    changes = f": {'; '.join(edge['changes'])}" if edge["changes"] else ""
    return f"{edge['operator']}{changes} ({gain})"


def format_lineage_tree(nodes: list[Row]) -> str:
    """Return `nodes`, from `build_lineage_tree`, as indented text with each edit's diff."""
    lines = []
    for node in nodes:
        indent, name = "  " * node["depth"], node["name"] + " (see above)" * node["is_repeat"]
        if not (edge := node["edge"]):
            lines.append(f"{', '.join(node['roles'])}: {name}")
            continue
        lines.append(f"{indent}from {name}, by {format_edge(edge)}")
        lines += [f"{indent}  | {line}" for line in (edge["diff"] or "").splitlines()]
    return "\n".join(lines)


def summarize_operators(run: StoredRun) -> list[Row]:
    """Return, for each operator in `run`, its counts of children and their gains over parents."""
    ancestors = {candidate.hash for candidate in list_champion_ancestors(run)}
    scores = _load_train_scores(run)
    children: dict[str, list[CandidateRecord]] = defaultdict(list)
    for candidate in run.candidate_records:
        if candidate.train_n and is_edit(candidate):
            children[candidate.operator].append(candidate)
    rows: list[Row] = []
    for operator, group in children.items():
        gains = [
            fmean(_list_score_differences(scores, child.parents[0], child.hash) or [0])
            for child in group
        ]
        rows.append(
            {
                "operator": operator,
                "tried": len(group),
                "kept": sum(child.fate.is_survivor for child in group),
                "in_champion": sum(child.hash in ancestors for child in group),
                "best_gain": max(gains),
                "mean_gain": fmean(gains),
            }
        )
    return sorted(rows, key=lambda row: (-row["in_champion"], -row["best_gain"]))


def _load_train_scores(run: StoredRun) -> _Scores:
    scores: _Scores = defaultdict(dict)
    for row in queries.list_scores(run, "train"):
        scores[row["hash"]][row["example_id"]] = row["score"]
    return scores


def _list_score_differences(scores: _Scores, parent_hash: str, child_hash: str) -> list[float]:
    parent, child = scores[parent_hash], scores[child_hash]
    return [score - parent[key] for key, score in child.items() if key in parent]
