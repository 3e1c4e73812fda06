"""Procedures x questions -> rollouts, with the worker threads and the budget."""
