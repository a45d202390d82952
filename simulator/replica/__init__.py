"""What one simulated replica can take within the SLA."""
