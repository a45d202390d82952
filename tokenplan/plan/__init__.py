"""The planning chain: Evidence, Capacity, FleetPlan, Costs and Decision."""
