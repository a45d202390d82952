"""What the prefix caches did for a run's requests, and how much memory those could have used."""

from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.projections import CacheUse
from tokenplan.scenarios.traces.sessions import Sessions
from tokenplan.simulator.kernel.simulation import Simulated
from tokenplan.simulator.replica.working_set import WorkingSet


class CacheCounts:
    """Counts the answered requests of a run of sessions, batch after batch."""

    def __init__(self, sessions: Sessions) -> None:
        self._working_set = WorkingSet(sessions)
        self._input_tokens = 0
        self._cached_tokens = 0
        self._loaded_tokens = 0

    def add(self, batch: Simulated) -> None:
        self._working_set.add(batch)
        self._input_tokens += int(batch.if_ok("input_tokens").sum())
        self._cached_tokens += int(batch.if_ok("cached_tokens").sum())
        self._loaded_tokens += int(batch.if_ok("loaded_tokens").sum())

    def use(self, profile: Profile, replicas: int) -> CacheUse:
        engines = replicas * profile.engines
        host = profile.host_cache
        return CacheUse(
            hit_share=self._cached_tokens / self._input_tokens if self._input_tokens else None,
            host_hit_share=self._loaded_tokens / self._input_tokens if self._input_tokens and host else None,
            working_set_tokens=self._working_set.tokens,
            kv_tokens=engines * profile.kv_tokens if profile.kv_tokens else None,
            host_tokens=engines * host.tokens if host else None,
        )
