"""The command `serve`."""

import contextlib
import signal
from typing import Any

import click

import evoproc
from evoproc.cli import options as flags


@click.command()
@click.argument("proc")
@click.option("--port", type=int, help="0 takes a free port.  [default: 8000]")
@click.option("--bind", metavar="ADDRESS", help="The IP address to listen on.  [default: loopback]")
@click.option("--key-env", metavar="VARIABLE", help="The variable with the key that clients send.")
@click.option("--name", help="The model's name.  [default: the stem of PROC]")
@click.option("--max-requests", type=flags.COUNT, help="In progress at once.  [default: 512]")
@click.option("--max-request-bytes", type=flags.COUNT, help="Of a body.  [default: 1 MiB]")
@click.option("--cache/--no-cache", default=True, help="Read and write the shared reply cache.")
@click.option("--retries", type=int, help="Of a model call, before a 503.  [default: 2]")
@click.option("--timeout", type=float, help="Of a model call, in seconds.  [default: 600]")
@flags.answer
@click.option("--train", metavar="B", help="Where few-shot finds its demos.  [default: wordmath]")
@flags.convention
@flags.model
def serve(proc: str, **options: Any) -> None:
    """Serve a procedure as an OpenAI-compatible model. PROC is a file or a baseline."""
    options["convention"] = flags.pop_convention(options)
    # Uvicorn raises the signal again after its shutdown, and the models have yet to be closed.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            evoproc.serve(proc, **flags.drop_unset(options))
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
