"""The files that a run directory holds beside its store. All are derived from the store."""

from collections import Counter
from pathlib import Path
from urllib.parse import quote

from evoproc.analysis.generalization import VARIANTS
from evoproc.analysis.reporting.report import report
from evoproc.analysis.stored_run import StoredRun, export_results
from evoproc.analysis.summary import summarize_run
from evoproc.common.files import write_json, write_jsonl, write_text
from evoproc.common.seeds import compute_digest
from evoproc.procedure.model import Procedure
from evoproc.workflow.compiler import compile_to_yaml

_MAX_NAME_LENGTH = 120  # file systems allow 255 bytes, and the temporary file's name is longer


def write_outputs(run: StoredRun) -> None:
    """Write the results, procedures, summary and report of `run` to its directory."""
    write_jsonl(run.folder / "results.jsonl", export_results(run.rows))
    if run.meta.get("champion"):
        write_best(run.best, run.folder, run.meta["about"]["benchmark"])
        _write_front(run)
        for name, procedure_hash in run.meta.get("evolved", {}).items():
            file_name = quote(name, safe=" ()")[-_MAX_NAME_LENGTH:]
            _write_procedure(run.procedures[procedure_hash].but(name=name), run.folder, file_name)
    elif run.meta["manifest"]["command"] == "evolve":
        _write_per_problem_procedures(run)
    write_json(run.folder / "summary.json", summarize_run(run))
    report(run)


def write_best(best: Procedure, directory: Path, benchmark: str) -> None:
    """Write `best` to best.json in `directory`, named as the champion on `benchmark`."""
    _write_procedure(best.but(name=f"Champion on {benchmark}"), directory, "best")


def _write_procedure(procedure: Procedure, directory: Path, stem: str) -> None:
    procedure.save(directory / f"{stem}.json")
    if procedure.soe_config:
        procedure.save(directory / f"{stem}.yaml")
    elif any(step.soe for step in procedure.steps):
        write_text(directory / f"{stem}.yaml", compile_to_yaml(procedure))


def _write_front(run: StoredRun) -> None:
    (run.folder / "front").mkdir(exist_ok=True)
    for procedure_hash, procedure in run.procedures.items():
        file = run.folder / "front" / f"{procedure_hash}.json"
        if procedure_hash in run.meta["front"]:
            procedure.but(name=None).save(file)
        else:
            file.unlink(missing_ok=True)  # it was on the front before the budget was raised


def _write_per_problem_procedures(run: StoredRun) -> None:
    (run.folder / "procedures").mkdir(exist_ok=True)
    rows = [row for row in run.rollouts("best") if row["split"] != VARIANTS]
    id_counts = Counter(row["example_id"].casefold() for row in rows)
    for row in rows:
        name = quote(row["example_id"], safe="")
        # macOS and Windows have case-insensitive file names.
        if len(name) > _MAX_NAME_LENGTH or id_counts[row["example_id"].casefold()] > 1:
            name = f"{name[:_MAX_NAME_LENGTH]}-{compute_digest(row['example_id'])[:12]}"
        run.procedures[row["hash"]].save(run.folder / "procedures" / f"{name}.json")
