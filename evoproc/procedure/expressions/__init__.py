"""Arithmetic expressions, and programs that consist of them."""
