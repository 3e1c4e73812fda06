"""The structure within a question's text."""
