"""Keeps the runs of a results folder, and tells what changed from one to the next."""
