"""Re-exports of `evoproc.schemas`."""

from evoproc.schemas import get_schema

__all__ = ["get_schema"]
