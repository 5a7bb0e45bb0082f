"""Tries the entries of OpInfo on the device, against the CPU."""
