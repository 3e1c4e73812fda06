"""Votes and cascades over evaluated candidates. Building one makes no model call."""
