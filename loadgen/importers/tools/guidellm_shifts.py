"""Finding the columns of a GuideLLM CSV's row that does not line up with its header.

Version 0.5 takes the header from its first run, and gives a later run four more cells for each figure that also has
incomplete or failed requests. Nothing marks them, so the successful requests' figures are found by the sums that
must hold between them. What is not found stays unknown.
"""

import itertools
import math
from collections.abc import Iterator

from tokenplan.loadgen.importers.fields import as_number

CELLS = ("Mean", "Median", "Std Dev", "Percentiles")  # of each figure
_MOST_FIGURES = 45  # up to the token counts, with every status present
_EXACT = 1e-6


def _is_spread(cell: str) -> bool:
    return cell.startswith("[") and cell.count(",") == 10


def is_shifted(headers: list[str], cells: list[str]) -> bool:
    pairs = itertools.zip_longest(headers, cells, fillvalue="")
    return any(_is_spread(cell) != header.lower().endswith("percentiles") for header, cell in pairs if cell)


def _places(means: list[float], requests_per_s: float) -> Iterator[tuple[str, int]]:
    yield "request_latency", 0
    # The rate comes just before the concurrency, and Little's law ties the two. A latency may resemble it by chance.
    pairs = [
        (served, busy)
        for served in range(1, len(means))
        for busy in range(served + 1, min(served + 4, len(means)))
        if math.isclose(means[served], requests_per_s, rel_tol=0.05)
        and math.isclose(means[busy], requests_per_s * means[0], rel_tol=0.1)
    ]
    if not pairs:
        return
    served, busy = min(pairs, key=lambda pair: abs(means[pair[0]] - requests_per_s))
    threes = itertools.combinations(range(busy + 1, min(busy + 12, len(means))), 3)
    sums = ((a, b) for a, b, total in threes if math.isclose(means[a] + means[b], means[total], rel_tol=_EXACT))
    if (lengths := next(sums, None)) is None:
        return
    yield from zip(("prompt_token_count", "output_token_count"), lengths, strict=True)
    tokens = means[lengths[1]]
    for first, each, later in itertools.combinations(range(1, served), 3):
        # Its time per output token covers the first token too, so both sides are the time to the last.
        if math.isclose(means[first] + means[later] * (tokens - 1), means[each] * tokens, rel_tol=_EXACT):
            yield from (("time_to_first_token_ms", first), ("inter_token_latency_ms", later))
            return


def figures_in(cells: list[str], requests_per_s: float) -> dict[str, list[str]]:
    """The cells of each figure that could be placed, by its name in GuideLLM's JSON."""
    groups = [cells[at - 3 : at + 1] for at, cell in enumerate(cells) if at >= 3 and _is_spread(cell)][:_MOST_FIGURES]
    means = [as_number(group[0], "a mean") or 0 for group in groups]
    return {name: groups[place] for name, place in _places(means, requests_per_s)} if groups else {}
