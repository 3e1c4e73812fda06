"""The `evoproc` command. Each command imports its libraries itself, to keep `--help` quick."""

import io
import logging
import sys
from typing import Any

import click

import evoproc
from evoproc.cli import inspect_commands, run_commands
from evoproc.cli.serve_command import serve
from evoproc.cli.terminal import escape_control_characters
from evoproc.common.errors import EvoprocError, InputError

_RESUME_HINT = "Finished calls are stored; run the same command again to resume."
_FINISH_HINT = "Add --finish to end the search here and test its champion."


class _CommandGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Run the command in `ctx`. Exit with 2 for invalid input, and with 1 for a failure."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits without a message
        except (EvoprocError, OSError, KeyboardInterrupt) as error:
            click.echo(
                escape_control_characters(f"error: {error}") if str(error) else "interrupted",
                err=True,
            )
            is_invalid_input = isinstance(error, InputError)
            if ctx.meta.get("stage") and not is_invalid_input:
                click.echo(_RESUME_HINT, err=True)
                if ctx.meta["stage"] == "search":
                    click.echo(_FINISH_HINT, err=True)
            ctx.exit(2 if is_invalid_input and ctx.invoked_subcommand != "check" else 1)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up on each call, since a progress bar redirects it.
        print(escape_control_characters(record.getMessage()), file=sys.stderr)


@click.group(
    cls=_CommandGroup,
    commands=[*run_commands.COMMANDS, serve, *inspect_commands.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(evoproc.__version__)
def main() -> None:
    """Evolve LLM procedures, and compare them with paired statistics."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a reply may not fit the stream's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("evoproc")
    log.setLevel(logging.INFO)
    log.handlers = [_StderrHandler()]
    log.propagate = False
