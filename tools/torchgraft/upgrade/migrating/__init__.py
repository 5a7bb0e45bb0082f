"""`migrate`: turns a set of hand patches into a workspace of rules, a preamble and a few edits."""
