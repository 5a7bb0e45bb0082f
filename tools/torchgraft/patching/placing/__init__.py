"""Decides where each hunk belongs. `rule.place_hunks` is the way in."""
