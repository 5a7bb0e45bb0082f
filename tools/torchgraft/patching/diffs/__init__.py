"""Reads and writes the text of a patch."""
