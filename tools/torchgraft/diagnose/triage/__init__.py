"""Finds the few ops that cause a run's failures."""
