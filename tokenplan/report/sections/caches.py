"""A fleet's prefix caches in sentences and tables: the hits, the memory that they take, and what each router costs."""

from tokenplan.report.sections.wording import UNKNOWN, Sheet, count, figure, money, percent
from tokenplan.scenarios.records.projections import RouterOption
from tokenplan.schema.documents import CandidatePlan, Ranking

_NONE = "none"
_NO_LIMIT = "no limit"


def millions(tokens: int | None, otherwise: str = UNKNOWN) -> str:
    return otherwise if tokens is None else figure(tokens / 1e6)


def router_named(plan: CandidatePlan) -> str:
    """Returns the words that name a fleet's router, where its size rests on that."""
    rests_on_it = plan.cache is not None or plan.routing in ("session", "cache-aware")
    return f", with {plan.routing} routing" if rests_on_it else ""


def with_caches(ranking: Ranking) -> list[CandidatePlan]:
    return [plan for plan in ranking.candidates if plan.cache]


def with_routers(ranking: Ranking) -> list[CandidatePlan]:
    return [plan for plan in ranking.candidates if plan.routings]


def _overview(plans: list[CandidatePlan]) -> Sheet:
    headings = ["Candidate", "Routing", "Hit\nshare", "Working\nset", "KV\nmemory"]
    offloads = any(plan.cache and plan.cache.host_tokens for plan in plans)
    if offloads:
        headings += ["Host\nmemory", "Hit share\nfrom host"]
    rows = []
    for plan in plans:
        use = plan.cache
        assert use
        row = [
            plan.name,
            plan.routing or UNKNOWN,
            percent(use.hit_share),
            millions(use.working_set_tokens),
            millions(use.kv_tokens, _NO_LIMIT),
        ]
        if offloads:
            row += [millions(use.host_tokens, _NONE), percent(use.host_hit_share) if use.host_tokens else _NONE]
        rows.append(row)
    return Sheet("The prefix cache at the peak (simulated; memory in millions of tokens)", headings, rows)


def _against(option: RouterOption, chosen: RouterOption) -> str:
    if option is chosen:
        return "as planned"
    if option.cost_per_month is None or not chosen.cost_per_month:
        return UNKNOWN
    return f"{option.cost_per_month / chosen.cost_per_month - 1:+.0%}"


def _routers_sheet(plan: CandidatePlan) -> Sheet:
    rows = [
        [
            option.routing,
            percent(option.hit_share),
            count(option.replicas),
            count(option.spares),
            money(option.cost_per_month),
            _against(option, plan.routings[0]),
        ]
        for option in plan.routings
    ]
    headings = ["Routing", "Hit\nshare", "Replicas\nat peak", "Spares", "Cost a\nmonth", "Extra\ncost"]
    problems = [f"With {option.routing} routing: {option.problem}." for option in plan.routings if option.problem]
    return Sheet(f"What each router costs for {plan.name} (simulated)", headings, rows, problems)


def sheets(ranking: Ranking) -> list[Sheet]:
    cached = with_caches(ranking)
    overview = [_overview(cached)] if cached else []
    return overview + [_routers_sheet(plan) for plan in with_routers(ranking)]
