"""Finds out which tests upstream runs on CUDA, and which tests a run never collected."""
