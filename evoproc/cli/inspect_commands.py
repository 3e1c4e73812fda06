"""The commands that call no model."""

import sys
from pathlib import Path
from typing import Any

import click

import evoproc
from evoproc.cli import options as flags
from evoproc.cli.terminal import print_text
from evoproc.common.errors import InputError

_FORMATS = click.Choice(["table", "json", "csv", "markdown", "latex"])


@click.command()
@click.argument("file")
@click.option(
    "--repair", "repaired_path", type=flags.PATH, metavar="FILE", help="Write a repaired copy."
)
@flags.convention
def check(file: str, repaired_path: Path | None, **options: Any) -> None:
    """Diagnose a procedure or an SOE config, or its repaired copy; exit 1 if it cannot run."""
    if repaired_path:
        _save_repaired(file, repaired_path)
    procedure = evoproc.load_procedure(repaired_path or file, **flags.pop_convention(options))
    diagnostics = evoproc.check(procedure)
    for diagnostic in diagnostics:
        print_text(str(diagnostic))
    if any(diagnostic.fatal for diagnostic in diagnostics):
        sys.exit(1)
    for config in filter(None, (step.soe for step in procedure.list_all_steps())):
        from evoproc.workflow.nodes.prepared import prepare_config

        prepare_config(config)  # runs SOE's own validation
    print_text(f"{repaired_path or file} can run")


def _save_repaired(file: str, repaired_path: Path) -> None:
    """Save the repair of `file` as `repaired_path`, which may be `file` but no other file."""
    repaired = evoproc.repair(file)
    if not repaired_path.exists() or repaired_path.samefile(file):
        repaired.save(repaired_path)
        return
    try:
        is_identical = evoproc.load_procedure(repaired_path) == repaired
    except InputError:
        is_identical = False
    if not is_identical:
        raise InputError(f"{repaired_path} exists already; give a new name for the repaired copy")


@click.command("compile")
@click.argument("file")
@flags.answer
def compile_(file: str, answer: str | None) -> None:
    """Print a procedure's SOE config as YAML."""
    click.echo(evoproc.compile_to_yaml(file, answer), nl=False)


@click.command()
@click.argument("directories", nargs=-1, required=True, type=flags.PATH)
@flags.against
@click.option("--by", metavar="COLUMN", help="Break the scores down by a column of the data.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format json.")
@click.option("--format", "style", type=_FORMATS, default="table")
def compare(
    directories: tuple[Path, ...], against: str | None, by: str | None, as_json: bool, style: str
) -> None:
    """Compare the procedures in run directories or a sweep, question by question."""
    from evoproc.cli.output import print_comparison

    comparison = evoproc.compare(*directories, against=against, by=by)
    print_comparison(comparison, "json" if as_json else style, pooled=bool(against))


@click.command()
@click.argument("directories", nargs=-1, required=True, type=flags.PATH)
@click.option("--out", type=flags.PATH, metavar="FILE", help="[default: report.html]")
@flags.against
def report(directories: tuple[Path, ...], out: Path | None, against: str | None) -> None:
    """Write one offline HTML report of run directories or a sweep, finished or not."""
    click.echo(evoproc.report(*directories, out=out, against=against))


@click.command()
@click.argument("source")
@click.argument("names", nargs=-1)
@click.option("--lineage", is_flag=True, help="Show the champion's ancestors and each edit.")
@click.option("--id", "example_id", help="Show the rollouts on this question.")
@click.option("--outcome", help="Show the rollouts with this outcome, such as wrong or cut_off.")
@click.option("--right", metavar="A", help="Show the rollouts on questions that A got right.")
@click.option("--wrong", metavar="B", help="Show the rollouts on questions that B got wrong.")
@click.option("--limit", type=flags.COUNT, default=3, show_default=True, help="Questions to show.")
def show(source: str, names: tuple[str, ...], **filters: Any) -> None:
    """Show a procedure, the diff of two, a lineage, or stored rollouts.

    SOURCE is a procedure file or a run directory. NAMES are procedures in that run, or a second
    file. For a sweep's directory, it shows the kinds of step that the champions share.
    """
    print_text(evoproc.show(source, *names, **filters))


@click.command()
@click.option("--benchmark", required=True, metavar="B", help="It needs worked solutions.")
@click.option("--split", default="test", show_default=True)
@click.option("--out", type=flags.PATH, metavar="FILE.jsonl", required=True)
@click.option("--variants", type=flags.COUNT, default=1, help="The maximum for each problem.")
@click.option("--limit", type=flags.COUNT, help="Take the first N problems.")
@click.option("--seed", type=int, default=0, show_default=True)
def perturb(benchmark: str, out: Path, **options: Any) -> None:
    """Write the same problems with new numbers and computed answers."""
    rows = evoproc.perturb(benchmark, out, **options)
    click.echo(f"{out}: {len(rows)} variants of {rows.source_id.nunique()} problems")


@click.command()
def benchmarks() -> None:
    """List the named benchmarks with their sizes, licence and credit."""
    from evoproc.cli.output import print_table

    table = evoproc.list_benchmarks()
    print_table([list(table.columns), *table.values.tolist()])


COMMANDS = [check, compile_, compare, report, show, perturb, benchmarks]
