"""Proposes limits, and exports them."""
