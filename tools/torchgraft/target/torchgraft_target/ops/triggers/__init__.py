"""Finds what a failing call needs in order to fail, by undoing one of its traits at a time."""
