"""The code that runs in the target interpreter. It imports nothing of `torchgraft`."""
