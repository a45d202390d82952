"""Where the cache hits of `simulate` come from: a simulated prefix cache, or the profile's `prefix_hits`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.study.fleet import Fleet
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.scenarios.traces.trace import Lengths


@dataclass(frozen=True)
class HitModel:
    profile: Profile
    fleet: Fleet
    replicas: int

    def _as_routed(self, lengths: Lengths, sessions: Sessions, prefix_tokens: Sequence[int]) -> Lengths:
        """Where hits are assumed, a conversation's history counts only if the router keeps its turns together.

        Any other router also sends every prefix group to every replica, which holds only as many as fit.
        """
        has_several_replicas = self.replicas > 1 or self.fleet.scaling != "fixed"
        if has_several_replicas and not self.fleet.keeps_sessions:
            return lengths.without_history(prefix_tokens).found_in(self.profile.share_held(sessions.runs.common_tokens))
        return lengths

    def requests(
        self, lengths: Lengths, sessions: Sessions | None, prefix_tokens: Sequence[int], notes: list[str]
    ) -> Lengths | Sessions:
        """Returns the requests as sessions where the cache, the turns or the router call for that.

        What the user should know is added to `notes`.
        """
        if sessions is None:
            return lengths
        if self.profile.prefix_cache:
            return sessions
        if self.profile.prefix_hits:
            notes.append(
                "With prefix_hits alone, nothing is evicted and a shared prefix takes memory for each request. "
                "Add prefix_cache: true to the profile to simulate the cache."
            )
        elif len(sessions.runs):
            notes.append(
                "The prompts share text, but the profile has no cache. Add prefix_cache: true if the engine has."
            )
        if sessions.goes_on.any() or self.fleet.router == "session":
            return replace(sessions, lengths=self._as_routed(sessions.lengths, sessions, prefix_tokens))
        return self._as_routed(lengths, sessions, prefix_tokens)
