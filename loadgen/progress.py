"""Where a long job says what it is doing."""

from tokenplan.scenarios.records.stages import StageSummary


class Progress:
    """Says nothing. The terminal's version shows each call."""

    def begin(self, candidate: str) -> None:
        """What follows is about this candidate."""

    def say(self, text: str) -> None:
        """Something that happened."""

    def tick(self, text: str) -> None:
        """The present state, which replaces the last."""

    def stage_ended(self, summary: StageSummary) -> None:
        """A stage has been judged."""
