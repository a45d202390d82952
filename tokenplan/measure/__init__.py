"""Sending load to a study's candidates."""
