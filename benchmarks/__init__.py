"""Speed and accuracy figures. docs/figures.md holds the current ones."""
