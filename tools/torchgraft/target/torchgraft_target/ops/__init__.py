"""Captures calls of ops, runs them on either device, and compares the results."""
