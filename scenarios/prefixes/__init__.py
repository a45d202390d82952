"""What the prompts of a trace share: reading it from block ids and sessions, and what a cache would make of it."""
