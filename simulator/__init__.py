"""Projecting: calibration, the fleet kernel, sizing, cost and ranking."""
