"""What a search may ask of the world beyond its stages."""

from collections.abc import Callable

from tokenplan.loadgen.results.prospect import Prospect
from tokenplan.loadgen.search.history import History


class Guide:
    """This one knows nothing. The one in `tokenplan.measure` fits a profile, and knows the study's fleet."""

    def at_concurrency(self, history: History) -> Callable[[int], Prospect] | None:
        """Returns a model of users who wait for their answers, if there is one that is worth its time."""
        return None

    def at_rate(self, history: History) -> Callable[[float], Prospect] | None:
        """Returns a model of random arrivals."""
        return None

    def fleet_size(self, history: History, rate: float) -> float | None:
        """Returns the serving replicas that a plan would need, were this rate proven. None where there is no plan."""
        return None

    def describe_fleet(self, history: History, rate: float) -> str | None:
        """Returns that fleet and its cost, in words."""
        return None
