"""Works with hand edits: `edit`, `refresh`, `status`, and the merge driver for git."""
