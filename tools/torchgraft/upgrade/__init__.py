"""`upgrade`: carries a set of patches, with its adapters and expectations, to another release."""
