"""Writes what the rules' edits need around them: imports, definitions and device classes."""
