"""The decision on one screen. The page, report.md and the terminal all show this same value."""
