"""Equivalence of answers: texts, numbers and mathematical expressions."""
