"""Starting an engine on loopback, and always stopping it."""
