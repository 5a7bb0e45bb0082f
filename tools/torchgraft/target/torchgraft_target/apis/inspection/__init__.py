"""Finds out, inside the interpreter that has torch, what a suite for an API can be made of."""
