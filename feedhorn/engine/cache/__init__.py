"""Decoded pixels, kept in memory or on disk."""
