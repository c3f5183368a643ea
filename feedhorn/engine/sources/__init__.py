"""Where pixels and targets come from."""
