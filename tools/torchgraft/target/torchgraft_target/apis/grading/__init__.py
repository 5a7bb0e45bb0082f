"""Grades a suite by the branches of its API that it reaches, and by the mutants that it kills."""
