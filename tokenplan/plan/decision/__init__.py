"""The Decision step: the rank of the candidates, how sure it is, and what would turn it."""
