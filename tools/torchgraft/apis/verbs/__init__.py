"""The options, steps and results of `api find`, `api generate` and `api validate`."""
