"""Re-exports of `evoproc.runners`."""

from evoproc.runners import (
    create_output_schema,
    run_steps_stateful_minimal,
    run_steps_stateful_minimal_async,
)

__all__ = ["create_output_schema", "run_steps_stateful_minimal", "run_steps_stateful_minimal_async"]
