"""Finds out why tests fail on a device: triage, the matrix, and the limits that follow from them."""
