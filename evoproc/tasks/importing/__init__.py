"""Importing examples from a user's files."""
