"""Files of requests, rates and timings."""
