"""A pipeline, read once: operation records, a reader for each library, the plan and the evaluation recipe."""
