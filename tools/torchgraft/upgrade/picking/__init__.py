"""`pick`: carries what some commits changed in one release's patches to another release."""
