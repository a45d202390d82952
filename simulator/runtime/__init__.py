"""A fleet while it runs: its layout, its control plane and its outages."""
