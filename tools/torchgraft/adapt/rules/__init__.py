"""The built-in rules, one in each file. Its EXAMPLES are its tests, and its entry in the manual."""
