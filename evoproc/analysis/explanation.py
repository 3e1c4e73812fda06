"""The result of `evoproc explain`: its file, tables and text."""

import json
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from evoproc.analysis.contributions import StepVerdict
from evoproc.analysis.failures import Evidence
from evoproc.analysis.formats import Table, format_text_table
from evoproc.analysis.stored_run import Row, StoredRun, build_data_frame
from evoproc.analysis.tables import (
    format_dollars,
    format_percent,
    format_points,
    format_signed_interval,
)
from evoproc.common.files import write_json
from evoproc.common.lazy_imports import pandas

_DIRECTORY_NAME, _FILE_NAME = "explain", "explanation.json"
_TEXT_WIDTH = 120
_MAX_NEGLIGIBLE_DIFFERENCE = 0.1  # the largest for which a step "may be useless"


@dataclass(frozen=True)
class Explanation:
    """What each step of one procedure contributes. `steps` and `failures` are DataFrames."""

    procedure: str  # its name in the run's results
    hash: str
    split: str
    n: int
    score: Row
    step_rows: list[Row]
    failure_rows: list[Row]
    new_call_count: int

    @property
    def steps(self) -> pandas.DataFrame:
        return pandas.json_normalize(self.step_rows, sep="_").drop(
            columns=["without", "voter"], errors="ignore"
        )

    @property
    def failures(self) -> pandas.DataFrame:
        return build_data_frame(self.failure_rows, ["step", "evidence", "count"])

    def to_dict(self) -> Row:
        """Return what `evoproc explain --json` prints."""
        fields = asdict(self)
        return fields | {"steps": fields.pop("step_rows"), "failures": fields.pop("failure_rows")}

    def __str__(self) -> str:
        tables = (
            build_removal_table(self),
            build_voter_table(self),
            build_origin_table(self.failure_rows, self.n),
        )
        findings = "\n".join(
            textwrap.fill(finding, _TEXT_WIDTH, subsequent_indent="  ")
            for finding in list_findings(self)
        )
        parts = [format_text_table(table) for table in tables if len(table) > 1]
        return "\n\n".join([format_title(self), *parts, findings])


def get_explanation_directory(run: StoredRun, procedure_hash: str) -> Path:
    """Return the run directory, inside `run`, of the variants of the procedure `procedure_hash`."""
    return run.folder / _DIRECTORY_NAME / procedure_hash


def save_explanation(explanation: Explanation, run: StoredRun) -> None:
    """Write `explanation` into the directory of `run`."""
    write_json(get_explanation_directory(run, explanation.hash) / _FILE_NAME, explanation.to_dict())


def load_explanations(run: StoredRun) -> list[Explanation]:
    """Return the saved explanations of the procedures that are in the results of `run`."""
    explanations = []
    for path in sorted(run.folder.glob(f"{_DIRECTORY_NAME}/*/{_FILE_NAME}")):
        fields = json.loads(path.read_bytes())
        steps, failures = fields.pop("steps"), fields.pop("failures")
        if any(row["hash"] == fields["hash"] for row in run.rows):
            explanations.append(Explanation(**fields, step_rows=steps, failure_rows=failures))
    return explanations


def format_title(explanation: Explanation) -> str:
    """Return a sentence with the score and cost of the procedure of `explanation`."""
    score = explanation.score
    costs = [
        f"{score['calls_per_question']:.1f} calls",
        f"{score['tokens_per_question']:,.0f} tokens",
        format_dollars(score["dollars_per_question"]),
    ]
    return (
        f"{explanation.procedure} scores {format_percent(score['accuracy'])} on {explanation.n}"
        f" {explanation.split} questions, at {', '.join(filter(None, costs))} a question."
    )


def build_removal_table(explanation: Explanation) -> Table:
    """Return the score and cost without each step of `explanation`, and the step's verdict."""
    is_priced = explanation.score["dollars_per_question"] is not None
    header = ["step", "output", "without it", "points", "95% interval", "calls", "tokens"]
    header += ["price"] * is_priced
    rows = [[*header, "failures", "verdict"]]
    for step in explanation.step_rows:
        cells = [step["step"], ", ".join(step["outputs"])]
        if removal := step["without"]:
            cells += [
                format_percent(removal["accuracy"]),
                format_points(removal["difference"]),
                format_signed_interval(removal),
                f"{removal['calls_per_question']:.1f}",
                f"{removal['tokens_per_question']:,.0f}",
            ]
            cells += [format_dollars(removal["dollars_per_question"])] * is_priced
        cells += [""] * (len(header) - len(cells))
        rows.append([*cells, str(step["failure_count"]), step["verdict"]])
    return rows


def build_voter_table(explanation: Explanation) -> Table:
    """Return each voter's own accuracy in `explanation`, and how often it runs and decides."""
    rows = [["voter", "mode", "runs on", "own accuracy", "decides"]]
    for step in explanation.step_rows:
        if voter := step["voter"]:
            accuracy = f"{format_percent(voter['accuracy'])} of {voter['n']}" if voter["n"] else ""
            rate = voter["deciding_rate"]
            decides = "" if rate is None else format_percent(rate)
            rows.append(
                [step["step"], step["mode"], format_percent(step["run_rate"]), accuracy, decides]
            )
    return rows


def build_origin_table(failure_rows: list[Row], question_count: int) -> Table:
    """Return `failure_rows`, from `count_origins`, with each one's share of `question_count`."""
    return [
        ["failure begins at", "evidence", "questions", "share"],
        *(
            [
                row["step"] or "-",
                row["evidence"],
                str(row["count"]),
                format_percent(row["count"] / question_count),
            ]
            for row in failure_rows
        ),
    ]


def list_findings(explanation: Explanation) -> list[str]:
    """Return a sentence for each step of `explanation` that is faulty, a bottleneck or useless."""
    steps = explanation.step_rows
    findings = list(filter(None, (_describe_step(explanation, step) for step in steps)))
    verdict_counts = Counter(step["verdict"] for step in steps)
    if not verdict_counts[StepVerdict.FAULTY] + verdict_counts[StepVerdict.USELESS]:
        findings.append("No step was shown to be faulty or useless.")
    if verdict_counts[StepVerdict.USELESS] + verdict_counts[StepVerdict.INCONCLUSIVE] > 1:
        findings.append("Each step was removed alone. Removing several together may lose more.")
    return findings


def _describe_step(explanation: Explanation, step: Row) -> str | None:
    label, removal = step["step"], step["without"]
    if step["verdict"] == StepVerdict.BOTTLENECK:
        total = sum(row["count"] for row in explanation.failure_rows)
        provisional_count = sum(
            row["count"]
            for row in explanation.failure_rows
            if (row["step"], row["evidence"]) == (label, Evidence.FIRST_SEEN)
        )
        caveat = f" ({provisional_count} of them possibly earlier)" if provisional_count else ""
        return (
            f"{label} is the bottleneck: {step['failure_count']} of {total} failures begin"
            f" there{caveat}."
        )
    if step["verdict"] in (StepVerdict.FAULTY, StepVerdict.USELESS):
        finding = f"is {step['verdict']}"
    # One voter of many seldom has a detectable effect, so that is left to the table.
    elif (
        step["verdict"] == StepVerdict.INCONCLUSIVE
        and not step["voter"]
        and removal["ci_low"] < 0 < removal["ci_high"]
        and abs(removal["difference"]) < _MAX_NEGLIGIBLE_DIFFERENCE
    ):
        finding = "may be useless"
    else:
        return None
    token_change = removal["tokens_per_question"] - explanation.score["tokens_per_question"]
    return (
        f"{label} {finding}: without it the score changes by"
        f" {format_points(removal['difference'])} points ({format_signed_interval(removal)}),"
        f" and the cost by {token_change:+,.0f} tokens."
    )
