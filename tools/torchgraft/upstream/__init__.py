"""Upstream's tests and the interpreters that run them."""
