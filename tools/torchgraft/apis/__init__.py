"""Validation suites for single APIs."""
