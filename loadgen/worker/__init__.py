"""The load generator's child processes. Only this package imports Locust."""
