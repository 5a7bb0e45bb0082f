"""The vendor's migration aids."""
