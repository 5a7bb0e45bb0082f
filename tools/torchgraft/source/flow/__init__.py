"""Which device each value lives on, followed through a test without running it."""
