"""Finds the op behind a test's failure, by comparing each op with the CPU. It imports torch."""
