"""One reader for every kind of table file."""
