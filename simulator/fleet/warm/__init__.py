"""Sizing a fleet whose prefix caches are simulated, so that what a replica can take depends on the fleet around it."""
