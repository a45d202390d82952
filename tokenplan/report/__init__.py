"""Reports for people. Each is drawn from a finished document, never from live objects."""
