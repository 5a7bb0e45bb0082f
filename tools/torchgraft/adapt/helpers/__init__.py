"""Follows tests to the base classes, decorators and helpers that they take from other files."""
