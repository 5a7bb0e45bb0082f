"""Frees CUDA tests, so that they run on any accelerator."""
