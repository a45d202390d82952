"""One reader for each benchmark tool's files."""
