"""Searches of simulated servers, on simulated time. The search's own code decides everything."""
