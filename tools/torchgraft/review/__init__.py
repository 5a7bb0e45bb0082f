"""Finds device mistakes in patches and test files. It never runs what it reads."""
