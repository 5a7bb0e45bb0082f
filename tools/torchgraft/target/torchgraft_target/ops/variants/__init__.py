"""Varies calls in the ways behind which kernel bugs hide. No transform knows an op's name.

A variant may be invalid. The CPU decides that, when the caller makes the call there.
"""
