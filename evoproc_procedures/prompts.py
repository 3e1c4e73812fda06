"""Re-exports of `evoproc.prompts`."""

from evoproc.prompts import create_execution_prompt

__all__ = ["create_execution_prompt"]
