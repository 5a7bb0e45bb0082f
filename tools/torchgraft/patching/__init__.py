"""Reads, writes and applies patches."""
