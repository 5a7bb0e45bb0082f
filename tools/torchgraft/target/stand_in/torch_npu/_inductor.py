"""Importing this prepares Inductor for the NPU, which the simulator has done already."""
