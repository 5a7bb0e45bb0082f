"""Decides which tests may be rewritten. Freeing and moving share it."""
