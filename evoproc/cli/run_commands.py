"""The commands that call a model."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import evoproc
from evoproc.cli import options as flags
from evoproc.cli.terminal import escape_control_characters, print_text
from evoproc.common.errors import InputError

# The options of `eval` that affect its cost.
_ESTIMATED_OPTIONS = (
    "limit sample repeats train seed model models tools convention max_tokens".split()
)


@click.command()
@click.argument("proc")
@click.argument("question")
@flags.answer
@click.option("--train", metavar="B", help="Where few-shot finds its demos.  [default: wordmath]")
@flags.convention
@flags.model
def solve(proc: str, question: str, **options: Any) -> None:
    """Answer one question, with the trace. PROC is a file or a baseline."""
    from evoproc.cli.output import print_execution

    options["convention"] = flags.pop_convention(options)
    execution = evoproc.solve(proc, question, **flags.drop_unset(options))
    print_execution(execution)
    if execution.failure:
        raise execution.failure


@click.command("eval")
@click.argument("proc")
@click.option("--benchmark", required=True, metavar="B", help="A name or a data file.")
@click.option("--split", default="test", show_default=True)
@click.option("--limit", type=flags.COUNT, help="Take the first N questions.")
@click.option("--sample", type=flags.COUNT, help="Take a seeded random sample of N questions.")
@click.option("--repeats", type=flags.COUNT, help="Run each question N times, with new samples.")
@click.option("--out", type=flags.PATH, help="The run directory.  [required]")
@click.option("--train", metavar="B", help="Where few-shot finds its demos, if not in B.")
@click.option("--name", help="The procedure's name in the results.")
@flags.convention
@flags.task
@flags.layout
@flags.dry_run
@flags.model
def eval_(
    proc: str, benchmark: str, split: str, out: Path | None, dry_run: bool, **options: Any
) -> None:
    """Score one procedure. PROC is a file, or direct, cot, few-shot or self-consistency."""
    from evoproc.cli.output import print_estimate, print_run
    from evoproc.cli.progress import display_progress

    loaded_benchmark = evoproc.load_benchmark(benchmark, split=split, **flags.pop_layout(options))
    options["convention"] = flags.pop_convention(options)
    if dry_run:
        settings = flags.pop_options(options, *_ESTIMATED_OPTIONS)
        print_estimate(evoproc.estimate_evaluation(proc, loaded_benchmark, split=split, **settings))
        return
    output_directory = flags.require_output_directory(out)
    with display_progress() as progress:
        run = evoproc.evaluate(
            proc,
            loaded_benchmark,
            output_directory,
            split=split,
            progress=progress,
            **flags.drop_unset(options),
        )
    print_run(run)


@click.command()
@click.argument("config", required=False)
@click.option(
    "--out", type=flags.PATH, help="The run directory.  [without CONFIG: runs/quickstart]"
)
@click.option("--finish", is_flag=True, help="End an interrupted search here, and test it.")
@flags.search
@flags.task
@flags.dry_run
@flags.model
def evolve(
    config: str | None, out: Path | None, finish: bool, dry_run: bool, **options: Any
) -> None:
    """Search, then test the champion and the baselines. Without CONFIG, the quick start."""
    from evoproc.cli.output import print_estimate, print_run
    from evoproc.cli.progress import display_progress

    overrides = flags.as_overrides(options)
    if dry_run:
        print_estimate(evoproc.estimate_evolution(config, **overrides))
        return
    output_directory = (
        flags.require_output_directory(out) if config else out or Path("runs/quickstart")
    )
    with display_progress() as progress:
        run = evoproc.evolve(
            config, output_directory, finish=finish, progress=progress, **overrides
        )
    print_run(run)


@click.command()
@click.argument("config")
@click.option("--out", type=flags.PATH, help="Gets a run directory for each cell.  [required]")
@flags.search
@flags.task
@flags.dry_run
@flags.model
def sweep(config: str, out: Path | None, dry_run: bool, **options: Any) -> None:
    """Run evolve for each combination of the values under the config's `sweep`."""
    from evoproc.cli.output import print_comparison, print_estimate, print_shared_steps
    from evoproc.cli.progress import display_progress

    overrides = flags.as_overrides(options)
    if dry_run:
        print_estimate(evoproc.estimate_sweep(config, **overrides))
        return
    output_directory = flags.require_output_directory(out)
    with display_progress() as progress:
        result = evoproc.sweep(config, output_directory, progress=progress, **overrides)
    if result.runs:
        print_comparison(evoproc.compare(*result.runs.values()), "table", pooled=True)
        print_shared_steps(list(result.runs.values()))
        print_text(f"\nReport: {output_directory / 'report.html'}")
    _exit_on_failures(result.failures)


def _exit_on_failures(failures: Mapping[str, str]) -> None:
    for name, failure in failures.items():
        click.echo(escape_control_characters(f"error: {name}: {failure}"), err=True)
    if failures:
        sys.exit(1)


@click.command()
@click.argument("run", type=flags.PATH)
@click.argument("name", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON; `steps` has an entry for each.")
@click.option("--limit", type=flags.COUNT, help="Use the first N questions of the run.")
@click.option("--benchmark", metavar="B", help="The run's data file, if it has moved.")
@click.option("--model", help="The run's model, if its path has changed.")
@flags.dry_run
@flags.connection
def explain(run: Path, name: str | None, as_json: bool, dry_run: bool, **options: Any) -> None:
    """Score a procedure without each of its steps, and find where its failures begin.

    NAME is a procedure in the results of RUN. By default it is the champion, or the only one.
    """
    from evoproc.cli.output import print_estimate, print_json
    from evoproc.cli.progress import display_progress

    if dry_run:
        settings = flags.pop_options(options, "limit", "benchmark", "tools")
        estimate = evoproc.estimate_explanation(run, name, **settings)
        print_estimate(estimate)
        return
    with display_progress() as progress:
        explanation = evoproc.explain(run, name, progress=progress, **flags.drop_unset(options))
    if as_json:
        print_json(explanation.to_dict())
    else:
        print_text(f"{explanation}\n\nReport: {run / 'report.html'}")


@click.command()
@click.argument("runs", nargs=-1, required=True, type=flags.PATH)
@click.option(
    "--benchmark",
    "benchmarks",
    multiple=True,
    metavar="B",
    help="May be repeated.  [default: each run's]",
)
@click.option(
    "--model", "target_models", multiple=True, help="May be repeated.  [default: each run's]"
)
@click.option("--limit", type=flags.COUNT, help="Test on the first N questions.")
@click.option("--sample", type=flags.COUNT, help="Test on a seeded random sample of N questions.")
@click.option("--out", type=flags.PATH, help="Gets a run directory for each cell.  [required]")
@flags.dry_run
@flags.connection
@flags.max_tokens
def transfer(runs: tuple[Path, ...], out: Path | None, dry_run: bool, **options: Any) -> None:
    """Score the champions of RUNS, or of a sweep, on each benchmark with each model."""
    from evoproc.cli.output import print_estimate, print_method_tables
    from evoproc.cli.progress import display_progress

    settings = flags.drop_unset(options)
    if dry_run:
        print_estimate(evoproc.estimate_transfer(*runs, **settings))
        return
    output_directory = flags.require_output_directory(out)
    with display_progress() as progress:
        result = evoproc.transfer(*runs, out=output_directory, progress=progress, **settings)
    print_method_tables(result.comparison)
    print_text(f"\nReport: {output_directory / 'report.html'}")
    _exit_on_failures(result.failures)


@click.command()
@click.argument("task")
@click.option("--out", type=flags.PATH, metavar="FILE", required=True, help="A new .json or .yaml.")
@flags.model
def write(task: str, out: Path, **options: Any) -> None:
    """Have the model write a procedure for a task, or for one word problem."""
    if out.exists():
        raise InputError(f"{out} exists already; give a new name")
    evoproc.write_procedure(task, **flags.drop_unset(options)).save(out)
    print_text(evoproc.show(out))


COMMANDS = [solve, eval_, evolve, sweep, explain, transfer, write]
