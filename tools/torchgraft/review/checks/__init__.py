"""The checks, one in each file. A file's EXAMPLES are its tests, and its entry in the manual."""
