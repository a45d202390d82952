"""Finding the columns of a GuideLLM CSV's row that does not line up with its header.

Version 0.5 takes the header from its first run, and gives a later run four more cells for each figure that also has
incomplete or failed requests. Nothing marks them, so the successful requests' figures are found by the sums that
must hold between them. What is not found stays unknown.
"""

import itertools
import math

from tokenplan.loadgen.importers.fields import as_number

CELLS = ("Mean", "Median", "Std Dev", "Percentiles")  # of each figure
_MOST_FIGURES = 45  # up to the token counts, with every status present
_EXACT = 1e-6


def _is_spread(cell: str) -> bool:
    """Returns whether the cell is a list of percentiles, which is the last cell of each figure."""
    return cell.startswith("[") and cell.count(",") == 10


def is_shifted(headers: list[str], cells: list[str]) -> bool:
    pairs = itertools.zip_longest(headers, cells, fillvalue="")
    return any(_is_spread(cell) != header.lower().endswith("percentiles") for header, cell in pairs if cell)


def _rate_and_concurrency(means: list[float], requests_per_s: float) -> tuple[int, int] | None:
    """The rate comes just before the concurrency, and Little's law ties the two.

    A latency may resemble the rate by chance, so the nearest match is taken.
    """
    busy_by_littles_law = requests_per_s * means[0]
    pairs = []
    for rate in range(1, len(means)):
        if not math.isclose(means[rate], requests_per_s, rel_tol=0.05):
            continue
        for concurrency in range(rate + 1, min(rate + 4, len(means))):
            if math.isclose(means[concurrency], busy_by_littles_law, rel_tol=0.1):
                pairs.append((rate, concurrency))
    return min(pairs, key=lambda pair: abs(means[pair[0]] - requests_per_s), default=None)


def _lengths(means: list[float], after: int) -> tuple[int, int] | None:
    """The input and the output tokens add up to a later figure."""
    for inputs, outputs, total in itertools.combinations(range(after + 1, min(after + 12, len(means))), 3):
        if math.isclose(means[inputs] + means[outputs], means[total], rel_tol=_EXACT):
            return inputs, outputs
    return None


def _ttft_and_tpot(means: list[float], before: int, tokens: float) -> tuple[int, int] | None:
    """Its time per output token covers the first token too, so both sides of this sum are the time to the last."""
    for ttft, per_token, tpot in itertools.combinations(range(1, before), 3):
        if math.isclose(means[ttft] + means[tpot] * (tokens - 1), means[per_token] * tokens, rel_tol=_EXACT):
            return ttft, tpot
    return None


def _places(means: list[float], requests_per_s: float) -> dict[str, int]:
    """Returns where among the means each figure is. Each pair is found from the pair before it."""
    places = {"request_latency": 0}
    load = _rate_and_concurrency(means, requests_per_s)
    if load is None:
        return places
    rate, concurrency = load
    lengths = _lengths(means, after=concurrency)
    if lengths is None:
        return places
    places["prompt_token_count"], places["output_token_count"] = lengths
    latencies = _ttft_and_tpot(means, before=rate, tokens=means[places["output_token_count"]])
    if latencies is not None:
        places["time_to_first_token_ms"], places["inter_token_latency_ms"] = latencies
    return places


def figures_in(cells: list[str], requests_per_s: float) -> dict[str, list[str]]:
    """Returns the cells of each figure that could be placed, by its name in GuideLLM's JSON."""
    figures = [cells[at - 3 : at + 1] for at, cell in enumerate(cells) if at >= 3 and _is_spread(cell)][:_MOST_FIGURES]
    if not figures:
        return {}
    means = [as_number(figure[0], "a mean") or 0 for figure in figures]
    return {name: figures[place] for name, place in _places(means, requests_per_s).items()}
