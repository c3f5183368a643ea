"""The image table, the kernels and their memory."""
