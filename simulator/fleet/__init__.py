"""How many replicas a demand needs, and when."""
