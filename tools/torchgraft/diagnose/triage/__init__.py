"""From a run's failures to the few ops that cause them."""
