"""Runs tests, compares ops and inspects APIs in the target interpreter.

Its imports are relative, as it has two names: `torchgraft_target` in the target, which has nothing
else of torchgraft, and `torchgraft.target.torchgraft_target` in the tool, which shares its messages.
"""
