"""A stand-in server that serves a profile."""
