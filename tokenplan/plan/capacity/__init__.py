"""The Capacity step: what one replica can take within the SLA, from each kind of evidence."""
