"""The edits that make a child from a parent."""
