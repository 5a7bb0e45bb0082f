"""The code that runs in the target interpreter, where this folder is an import root."""
