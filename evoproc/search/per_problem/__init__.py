"""The `per-problem` strategy, which synthesizes one procedure for each question."""
