"""Compare evoproc with GEPA and DSPy on seven tasks (docs/study.md). The same command resumes."""

import argparse
import contextlib
import logging
import sys
from pathlib import Path

import evoproc
from evoproc.models.registry import DEFAULT_MODEL
from experiments.suite.report import write_report
from experiments.suite.results import require_settings
from experiments.suite.runner import Study, run_task
from experiments.suite.tasks import PARTS

PUBLISHED_DIRECTORY = Path(__file__).parents[1] / "results" / "suite"
PUBLISHED_SETTINGS = {"model": DEFAULT_MODEL, "tokens": 100_000, "rehearse": None}


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m experiments.suite", description=__doc__)
    add = parser.add_argument
    add("tasks", nargs="*", choices=PARTS, metavar="TASK", help=f"default: {', '.join(PARTS)}")
    add("--model", help="the solver and proposer of every system")
    add("--host", action="append", default=[], help="a server of --model")
    add("--tokens", type=int, help="the budget of each search")
    add("--rehearse", type=int, metavar="N", help="test on N training rows, and on no test row")
    add("--out", type=Path, help="default: runs/suite, or with --rehearse runs/suite-rehearsal")
    add("--report-only", action="store_true", help="only write the table and the chart")
    parser.set_defaults(**PUBLISHED_SETTINGS)
    return parser.parse_args(argv)


def main(argv=None):
    arguments = parse_arguments(argv)
    settings = {key: getattr(arguments, key) for key in PUBLISHED_SETTINGS}
    out = arguments.out or Path("runs", "suite-rehearsal" if arguments.rehearse else "suite")
    directory = PUBLISHED_DIRECTORY if settings == PUBLISHED_SETTINGS else out / "results"
    require_settings(directory, settings)
    model_settings = {"model": arguments.model, "hosts": arguments.host}
    study = Study(out, directory, model_settings, arguments.tokens, arguments.rehearse)
    for name in () if arguments.report_only else arguments.tasks or PARTS:
        with contextlib.redirect_stdout(sys.stderr):  # DSPy prints its progress
            run_task(study, name, PARTS[name])
        write_report(directory)
    print(write_report(directory))


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("evoproc").setLevel(logging.INFO)
    try:
        main()
    except evoproc.EvoprocError as error:
        sys.exit(f"error: {error}")
