"""Pipelines for images with masks or boxes: calling them as written, checking them, and fusing them."""
