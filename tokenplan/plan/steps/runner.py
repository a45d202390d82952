"""Working out one step for many candidates. Those with the same inputs share one result."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, TypeVar, get_type_hints

from tokenplan.loadgen.progress import Progress
from tokenplan.loadgen.results.folder import RunFolder
from tokenplan.plan.effort import Effort
from tokenplan.plan.steps.cache import StepCache, decode, encode
from tokenplan.plan.steps.keys import Keys
from tokenplan.plan.steps.workers import run_all

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

CACHE_FOLDER = "plan-cache"


def _result_type(step: partial[Any]) -> Any:
    return get_type_hints(step.func)["return"]


def _encoded_result(step: partial[Any]) -> bytes:
    return encode(step())


class Steps:
    def __init__(self, folder: RunFolder, effort: Effort, progress: Progress) -> None:
        self._cache = StepCache(folder.path / CACHE_FOLDER)
        self._keys = Keys()
        self._effort = effort
        self._progress = progress

    def run(self, doing: str, steps: Mapping[K, partial[T]]) -> dict[K, T]:
        """Returns the result of each step: a pure function, with all its arguments given."""
        if not steps:
            return {}
        keys = {owner: self._keys.key_of(step) for owner, step in steps.items()}
        distinct = {keys[owner]: step for owner, step in steps.items()}
        results: dict[str, T] = {}
        missing: dict[str, partial[T]] = {}
        for key, step in distinct.items():
            try:
                results[key] = self._cache.read(key, _result_type(step))
            except KeyError:
                missing[key] = step
        self._progress.tick(f"{doing}: {len(results)} of {len(distinct)}")
        tasks = [partial(_encoded_result, step) for step in missing.values()]
        for key, content in zip(missing, run_all(tasks, self._effort), strict=True):
            self._cache.write(key, content)
            # A fresh result is read back like a stored one, so that the two cannot differ.
            results[key] = decode(content, _result_type(missing[key]))
            self._progress.tick(f"{doing}: {len(results)} of {len(distinct)}")
        return {owner: results[key] for owner, key in keys.items()}
