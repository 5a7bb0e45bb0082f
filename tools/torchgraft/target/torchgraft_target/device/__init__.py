"""Probes the device, and notes whether and how a test used it."""
