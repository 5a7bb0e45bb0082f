"""Runs tests inside the target interpreter. It needs pytest there, and nothing of torchgraft."""
