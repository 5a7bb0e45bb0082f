"""An interpreter of Python that works out what a test does on a machine, without running it."""
