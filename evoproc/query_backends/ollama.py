"""An import path that the runner's specification names."""

from evoproc.models.functions import query

__all__ = ["query"]
