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

    def head(self, step: str, expected_s: float | None, at_most_s: float) -> None:
        """Names the step that begins, its predicted length, and the most time that the candidate may still take."""

    def standing(self, text: str) -> None:
        """Tells what is proven so far, and what that would mean."""

    def beside(self) -> "Progress":
        """Returns the progress of a candidate that is measured at the same time as others."""
        return self

    def end(self) -> None:
        """Tells that such a candidate is done."""

    def stage_ended(self, summary: StageSummary) -> None:
        """Tells of a stage that has been judged."""
