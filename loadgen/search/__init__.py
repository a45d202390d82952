"""Choosing which load to hold next, until the largest within the SLA is proven."""
