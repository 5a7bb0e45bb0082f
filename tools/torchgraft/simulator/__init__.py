"""Builds the simulated NPU and switches it on for a process."""
