"""Pictures, statistics and the audit. Import each from its own module: some are slow to load."""
