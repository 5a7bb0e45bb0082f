"""One forge in each file. Each has a `FORGE`: a subclass of `base.Forge`."""
