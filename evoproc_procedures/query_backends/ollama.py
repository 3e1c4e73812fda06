"""Re-exports of `evoproc.query_backends.ollama`."""

from evoproc.query_backends.ollama import query

__all__ = ["query"]
