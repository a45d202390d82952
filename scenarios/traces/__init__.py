"""Files of requests, rates and timings, and the sessions that traffic is drawn from."""
