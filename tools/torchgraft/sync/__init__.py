"""The verbs that see to a whole workspace: `init`, `sync` and `doctor`."""
