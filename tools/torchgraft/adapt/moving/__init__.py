"""Moves CPU tests to the accelerator."""
