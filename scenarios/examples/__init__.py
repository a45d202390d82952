"""Ready-made studies and profiles, as YAML."""
