"""One model of Python source: syntax, names, tests and edits."""
