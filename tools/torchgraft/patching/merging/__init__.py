"""Merges three versions of a file.

`base` is the old text, `edited` is that with a hand edit, and `target` is the new text that the
edit is carried to.
"""
