"""What is sent to a server, and how often."""
