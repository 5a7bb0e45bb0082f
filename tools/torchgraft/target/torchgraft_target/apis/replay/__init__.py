"""Replays a captured call. This runs in the target interpreter."""
