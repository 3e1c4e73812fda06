"""An import path that the runner's specification names."""

from evoproc.procedure.prompts import create_execution_prompt

__all__ = ["create_execution_prompt"]
