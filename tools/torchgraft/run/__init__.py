"""Runs tests in a target interpreter."""
