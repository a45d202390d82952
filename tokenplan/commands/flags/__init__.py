"""From the values of flags, or of the same arguments in Python, to what the commands work on."""
