"""The blocks of a study file."""
