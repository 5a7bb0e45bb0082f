"""Finds, generates and runs the tests of single APIs."""
