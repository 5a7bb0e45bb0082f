"""`matrix`: what works on a device, by op and dtype."""
