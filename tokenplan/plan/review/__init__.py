"""Checks of a candidate beside its speed and cost: gates, parity, the checklist and what it ran on."""
