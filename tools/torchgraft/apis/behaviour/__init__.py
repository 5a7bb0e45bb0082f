"""Writes suites of what an API does, with literal values, as a person would write them."""
