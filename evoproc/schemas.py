"""An import path that the runner's specification names."""

from evoproc.procedure.schemas import get_schema

__all__ = ["get_schema"]
