"""Reads what a workspace says about which files and tests to adapt, and how."""
