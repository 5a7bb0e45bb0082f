"""Finds out whether a limit is what made a test fail."""
