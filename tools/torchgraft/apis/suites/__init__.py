"""`api generate`: writes a test suite for an API, and proves that it can fail."""
