"""Running the steps of the chain: at once where that pays, and not at all where the run folder holds the result."""
