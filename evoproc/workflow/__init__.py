"""Procedure -> SOE config, and running it. Gold answers never reach this package."""
