"""Canonical forms of mathematical answers, written in LaTeX or in plain notation.

Work is bounded by the sizes of the text and of its numbers, and never by a clock.
"""
