"""Text and YAML files as people save them, read into typed values."""
