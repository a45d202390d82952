"""From the values of the steps to plan.json."""
