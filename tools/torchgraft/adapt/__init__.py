"""Writes patches by rule."""
