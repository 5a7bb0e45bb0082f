"""The options and results of `api find`, `api generate` and `api replay`."""
