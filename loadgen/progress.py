"""Where a long job says what it is doing."""

from tokenplan.scenarios.records.stages import StageSummary


class Progress:
    """Takes a job's news and shows none of it. The terminal's subclass shows each call."""

    def begin(self, candidate: str) -> None:
        """Names the candidate that what follows is about."""

    def say(self, text: str) -> None:
        """Tells of something that happened."""

    def tick(self, text: str) -> None:
        """Shows the present state, in place of the last."""

    def stage_ended(self, summary: StageSummary) -> None:
        """Tells of a stage that has been judged."""
