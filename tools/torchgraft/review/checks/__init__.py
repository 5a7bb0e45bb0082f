"""One check in each file. Its EXAMPLES are its tests, and its entry in the manual."""
