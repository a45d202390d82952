"""From a fleet's size to its price."""
