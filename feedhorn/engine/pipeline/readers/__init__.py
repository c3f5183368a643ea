"""Each library's transforms, read as operation records."""
