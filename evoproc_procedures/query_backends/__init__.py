"""Re-exports of `evoproc.query_backends`."""
