"""The named benchmarks."""
