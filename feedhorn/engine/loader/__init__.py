"""Order, state, threads, processes, collation and bad samples."""
