"""Recorded requests as the kernel can run them again, and how far its latencies then lie from theirs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokenplan.loadgen.importers.checks import MOST_FAILED
from tokenplan.loadgen.results.recorded import FAILED, OK, Recorded, defined, percentile
from tokenplan.scenarios.profile import Profile
from tokenplan.scenarios.records.stages import GRID, STEADY
from tokenplan.scenarios.sla import Metric
from tokenplan.scenarios.traces.timings import TIMED, RequestTable
from tokenplan.scenarios.traces.trace import Lengths
from tokenplan.simulator.fit.observation import SCATTER, Guess, Typical
from tokenplan.simulator.kernel.arrays import Floats, Integers
from tokenplan.simulator.kernel.simulation import Simulated, closed_loop, open_loop

MOST_TABLE_ROWS = 10_000
_MOST_STAGE_ROWS = 1000  # or ten rounds, if that is more
_FITTED_SHARE = 2 / 3
_FULL_WEIGHT_AT = 100  # requests
_LEAST_WEIGHT = 0.3
_GROUP_SIZE = 8  # requests, at least
_MOST_PERIODS, _MOST_LENGTH_GROUPS = 12, 4
_MOMENTS = 400
_SEVERAL = 4
_SAMPLED_ABOVE = 1.1


def _users_in(starts_s: Floats, e2e_s: Floats) -> int | None:
    """Of a closed loop, in which each request starts as an earlier one ends."""
    if np.isnan(e2e_s).any():
        return None
    ends_s = np.sort(starts_s + e2e_s)
    slack_s = 0.01 * float(np.median(e2e_s))
    started, ended = (np.searchsorted(moments_s, starts_s + 1e-4, "right") for moments_s in (starts_s, ends_s))
    users = int(np.median(started - ended))
    if not 1 <= users <= len(starts_s) / 3:
        return None
    return (
        users
        if np.mean(np.abs(starts_s[users:] - ends_s[:-users]) < slack_s) > 0.95 and _is_prompt(starts_s, ends_s, users)
        else None
    )


def _is_prompt(starts_s: Floats, ends_s: Floats, users: int) -> bool:
    """Whether starts follow ends much more closely than evenly spaced arrivals would by chance."""
    return bool(
        np.median(np.abs(starts_s[users:] - ends_s[:-users])) < 0.2 * (starts_s[-1] - starts_s[0]) / len(starts_s)
    )


@dataclass(frozen=True, eq=False)
class Replay:
    starts_s: Floats
    lengths: Lengths
    ttft_s: Floats  # NaN where unknown
    e2e_s: Floats
    judged: Integers  # the rows that are compared
    users: int | None = None  # of a closed loop, where only the first starts are kept to
    aside: bool = False  # at lengths of its own, so it informs the fit and is no part of its error

    @classmethod
    def of_stage(cls, recorded: Recorded) -> "Replay | None":
        stage, rows = recorded.stage, recorded.rows
        if stage.invalid or (recorded.judged["outcome"] == FAILED).sum() > MOST_FAILED * len(recorded.judged):
            return None
        if stage.purpose == "staircase":  # asking for the checklist must not move a plan
            return None
        users = stage.concurrency if stage.purpose in (*STEADY, "counted") and not stage.thinks else None
        most = max(_MOST_STAGE_ROWS, 10 * recorded.round_size)
        rows = rows[rows["outcome"] == OK if users else rows["outcome"] != FAILED]
        first, end = np.searchsorted(rows["start_s"], [stage.opens_s, stage.closes_s]).tolist()
        if len(rows) > first + most or (users and stage.cut_short):
            rows = rows[: first + most]
            end = min(end, len(rows) - 2 * recorded.round_size)  # the replay's load falls away after these
        ok, waited_s = rows["outcome"] == OK, rows["queued_s"].astype(np.float64)
        judged = first + np.flatnonzero(ok[first : max(end, 0)])
        if len(judged) < (1 if stage.purpose in GRID else 3):
            return None
        outputs = np.where(ok, rows["output"], rows["asked_output"])
        columns = ((rows["input"], 1), (outputs, 1), (rows["kind"], 0), (rows["shared"], 0))
        lengths = Lengths(*(np.maximum(column, least).astype(np.int64) for column, least in columns))
        starts_s = np.maximum.accumulate(np.maximum(rows["start_s"] + waited_s, 0))
        ttft_s, e2e_s = (np.where(ok, rows[name] - waited_s, np.nan) for name in ("ttft_s", "e2e_s"))
        return cls(starts_s, lengths, ttft_s, e2e_s, judged, users, stage.purpose in GRID)

    @classmethod
    def of_table(cls, table: RequestTable) -> "Replay | None":
        """Of a long table, the first rows with latencies, and the load around them."""
        known = np.flatnonzero(~np.isnan(table.ttft_s) | ~np.isnan(table.e2e_s))
        if not len(known):
            return None
        judged = known[known < known[0] + MOST_TABLE_ROWS]
        ends_s = table.starts_s[judged] + np.fmax(table.ttft_s[judged], table.e2e_s[judged])
        first = max(int(known[0]) - MOST_TABLE_ROWS, 0)
        rows = slice(first, int(np.searchsorted(table.starts_s, 2 * ends_s.max() - table.starts_s[judged[0]], "right")))
        rows = slice(first, min(rows.stop, int(judged[-1]) + MOST_TABLE_ROWS))
        starts_s = table.starts_s[rows] - table.starts_s[first]
        judged, users = judged - first, _users_in(starts_s, table.e2e_s[rows])
        return cls(starts_s, table.lengths[rows], table.ttft_s[rows], table.e2e_s[rows], judged, users)

    def split(self) -> tuple["Replay", "Replay"]:
        """The first two thirds, and the rest."""
        count = len(self.judged) if self.aside else math.ceil(len(self.judged) * _FITTED_SHARE)
        return replace(self, judged=self.judged[:count]), replace(self, judged=self.judged[count:])

    @cached_property
    def measured_s(self) -> dict[Metric, Floats]:
        """Of the judged rows."""
        steps, spans_s = self.lengths.output_tokens - 1, self.e2e_s - self.ttft_s
        tpot_s = np.where((steps > 0) & (spans_s > 0), spans_s / np.maximum(steps, 1), np.nan)
        return {"ttft": self.ttft_s[self.judged], "tpot": tpot_s[self.judged], "e2e": self.e2e_s[self.judged]}

    def run(self, profile: Profile, stall_s: float = math.inf) -> Simulated:
        if self.users:
            return closed_loop(profile.engine, self.starts_s[: self.users], self.lengths, stall_s=stall_s)
        return open_loop(profile.engine, self.starts_s, self.lengths, stall_s=stall_s)

    @cached_property
    def _groups(self) -> list[tuple[Metric, Floats, Floats]]:
        """For each metric, a matrix that averages requests of like length or time, and the measured averages.

        Single requests are too noisy to compare: which step one arrives in is chance.
        """
        groups = []
        for metric, measured_s in self.measured_s.items():
            if len(known := np.flatnonzero(~np.isnan(measured_s))):
                most = max(len(known) // _GROUP_SIZE, 1)
                by_length = known[np.argsort(self.lengths.input_tokens[self.judged][known], kind="stable")]
                parts = np.array_split(by_length, min(most, _MOST_LENGTH_GROUPS))
                parts += [] if self.users or most == 1 else np.array_split(known, min(most, _MOST_PERIODS))
                matrix = np.zeros((len(parts), len(measured_s)))
                for row, part in enumerate(parts):
                    matrix[row, part] = 1 / len(part)
                groups.append((metric, matrix, matrix @ np.nan_to_num(measured_s)))
        return groups

    def residuals(self, trial: Guess) -> Floats:
        run = self.run(trial.profile)
        weight = max(math.sqrt(min(len(self.judged) / _FULL_WEIGHT_AT, 1)), _LEAST_WEIGHT)
        return np.concatenate([
            np.log(np.maximum(matrix @ np.nan_to_num(run.each_s(metric)[self.judged]), 1e-9) / means_s)
            * (weight / SCATTER[metric])
            for metric, matrix, means_s in self._groups
        ])  # fmt: skip

    def errors(self, trial: Guess) -> dict[str, tuple[float, int]]:
        run, errors = self.run(trial.profile), {}
        for metric in TIMED:
            known = ~np.isnan(measured_s := self.measured_s[metric])
            simulated_s = defined(run.each_s(metric)[self.judged][known])
            for rank in (50, 99) if len(simulated_s) else ():
                error = percentile(simulated_s, rank) / percentile(measured_s[known], rank) - 1
                errors[f"{metric}_p{rank}"] = abs(error), len(simulated_s)
        return errors

    @cached_property
    def typical(self) -> Typical:
        lengths, measured_s = self.lengths[self.judged], self.measured_s
        whole_s = np.fmax(measured_s["e2e"], measured_s["ttft"])
        tpot_s, ttft_s = defined(measured_s["tpot"]), defined(measured_s["ttft"] / lengths.input_tokens)
        step_s = float(np.median(tpot_s if len(tpot_s) else whole_s / lengths.output_tokens))
        firsts_s = self.starts_s + np.nan_to_num(self.ttft_s)
        lasts_s = self.starts_s + np.fmax(self.e2e_s, self.ttft_s)
        known = np.flatnonzero(~np.isnan(lasts_s))
        # Just before an answer ends, its engine is at its fullest.
        moments_s = np.sort(lasts_s[known])[:: len(known) // _MOMENTS + 1, None] - 1e-6
        progress = (moments_s - firsts_s[known]) / np.maximum(lasts_s - firsts_s, 1e-9)[known]
        streaming = (progress >= 0) & (progress <= 1)
        contexts = self.lengths.input_tokens[known] + progress * self.lengths.output_tokens[known]
        # Where only some rows have latencies, each stands for those around it.
        each = (known[-1] - known[0] + 1) / len(known)
        in_flight = (self.starts_s[known] <= moments_s) & (moments_s <= lasts_s[known])
        streams = max(int(each * np.quantile(streaming.sum(axis=1), 0.9, method="lower")), 1)
        token_s = float(np.quantile(ttft_s, 0.02)) if len(ttft_s) else step_s / lengths.input_tokens.mean()
        # TTFT may be all queueing. But a prompt cannot take longer than the engine has for each request.
        request_s = step_s * lengths.output_tokens.mean() / streams if streams >= _SEVERAL and len(tpot_s) else math.inf
        return Typical(
            input_tokens=float(lengths.input_tokens.mean()),
            output_tokens=float(lengths.output_tokens.mean()),
            longest=int((self.lengths.input_tokens + self.lengths.output_tokens).max()),
            step_s=step_s,
            prefill_token_s=min(token_s, request_s / lengths.input_tokens.mean()),
            streams=streams,
            in_flight=self.users or max(int(each * in_flight.sum(axis=1).max()), 1),
            kv_tokens=int(each * np.quantile((contexts * streaming).sum(axis=1), 0.9)),
            lightest=self.users or max(int(each * np.quantile(in_flight.sum(axis=1), 0.1)), 1),
            rough=bool(each > _SAMPLED_ABOVE),
            crowded=bool(np.quantile((in_flight & ~streaming).sum(axis=1), 0.8) >= 1),
            shares_prefixes=self.lengths.shared_tokens is not None and bool(self.lengths.shared_tokens.any()),
        )
