"""Fused steps, threads and the cache for code of the user's own, which really runs for each sample.

While it runs, a call of a pipeline that it holds returns a placeholder, and `load_image` an image that is not decoded
yet. A batch's placeholders are filled in one fused pass. Whatever the user's code looks at becomes real first.
"""
