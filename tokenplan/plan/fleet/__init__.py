"""The FleetPlan step: how many replicas the traffic needs, and when."""
