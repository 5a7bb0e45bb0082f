"""Config, paths, locking and atomic writes."""
