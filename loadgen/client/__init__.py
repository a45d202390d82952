"""What the probe and the workers share: prompts, one request's life, and the limits on sending."""
