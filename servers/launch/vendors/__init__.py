"""How each engine is started: its command, its variables and the route that says it is ready."""
