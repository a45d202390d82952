"""Measuring: probes, stages and the search."""
