"""Answers questions about single APIs: their inputs, their behaviour, and replayed calls."""
