"""Defines what a rule is, and shows the rules each place in a file that names a device."""
