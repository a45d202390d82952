"""The servers that a drill acts on."""

from collections.abc import Sequence
from typing import Literal, Protocol

Unit = Literal["replica", "zone"]


class Site(Protocol):
    """A drill's servers, behind numbered endpoints. The actions block, and raise ServerError if they cannot be done."""

    @property
    def replicas(self) -> int:
        """The number of replicas that serve at the start, behind however many endpoints."""

    @property
    def primary(self) -> Sequence[int]:
        """The endpoints that serve at the start."""

    @property
    def failover(self) -> Sequence[int]: ...

    @property
    def is_launched(self) -> bool: ...

    def stop(self, unit: Unit, endpoints: Sequence[int]) -> None:
        """Kills them without warning."""

    def start(self, unit: Unit, endpoints: Sequence[int]) -> None:
        """Starts them, and returns when they are ready."""

    def change(self, endpoints: Sequence[int], *, upgraded: bool) -> None:
        """Moves them to the new version, or back."""

    def answers(self, endpoint: int) -> bool: ...
