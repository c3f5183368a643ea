"""Tables of files and targets, in a file or a DataFrame."""
