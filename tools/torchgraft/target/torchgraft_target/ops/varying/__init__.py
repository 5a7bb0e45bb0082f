"""Changes one thing about a call. Variants use this to add traits, and triggers to undo them."""
