"""An import path that the runner's specification names."""

from evoproc.experiment.script import (
    create_output_schema,
    run_steps_stateful_minimal,
    run_steps_stateful_minimal_async,
)

__all__ = ["create_output_schema", "run_steps_stateful_minimal", "run_steps_stateful_minimal_async"]
