"""Request rates over time, and arrivals that follow them."""
