"""Benchmarks, users' data files, graders and baselines."""
