"""One reader per file format. Each takes an InputStream and ReadOptions, and yields numbered records."""
