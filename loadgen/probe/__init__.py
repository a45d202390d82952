"""A few requests before any load, to learn what a server is and whether it can be used."""
