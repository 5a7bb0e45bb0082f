"""Backends as data."""
