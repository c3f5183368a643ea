"""Fitting into Lightning. Every use of its private state is in this package."""
