"""The vocabulary: studies, units, SLA rules, workloads, traffic, prices, profiles and records."""
