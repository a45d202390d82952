"""What measuring and planning find out. These values are stored in run folders, so every key is public."""
