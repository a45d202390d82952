"""What was measured: the run folder, statistics and verdicts."""
