"""Several URLs as one fleet: each conversation goes to the one with the fewest of this worker's requests."""

from collections.abc import Sequence


class Balancer:
    def __init__(self, servers: int, first: int) -> None:
        self.in_flight = [0] * servers
        self._routes: Sequence[int] = range(servers)
        self._next = first  # ties go round, from a different start in each worker
        self._dropped: list[int] | None = None  # in a drill, how many requests in a row each server has dropped

    def route_to(self, servers: Sequence[int]) -> None:
        self._routes = servers
        self._dropped = [0] * len(self.in_flight)

    def _load_at(self, place: int) -> int:
        server = self._routes[place]
        if self._dropped:
            return self.in_flight[server] + self._dropped[server]
        return self.in_flight[server]

    def choose(self) -> int:
        count = len(self._routes)
        places = ((self._next + step) % count for step in range(count))
        place = min(places, key=self._load_at)
        self._next = place + 1
        return self._routes[place]

    def ended(self, server: int, *, dropped: bool) -> None:
        """In a drill, a dropped request still counts against its server, as if that had hung.

        Otherwise a dead server, which refuses at once, would look the idlest and draw every request.
        """
        self.in_flight[server] -= 1
        if self._dropped:
            self._dropped[server] = self._dropped[server] + 1 if dropped else 0
