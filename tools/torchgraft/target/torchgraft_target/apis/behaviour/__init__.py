"""Learns on the CPU how an API is called and what it does, and writes that down as tests."""
