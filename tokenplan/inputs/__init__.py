"""A study and the results that it names, read and checked."""
