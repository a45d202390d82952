"""What `cost` prints."""

from rich.console import Console

from tokenplan.report.sections import finance, fleets
from tokenplan.report.sections.wording import figure
from tokenplan.report.terminal.console import say, table, warn
from tokenplan.schema.documents import CostResult


def show_cost(console: Console, cost: CostResult) -> None:
    say(console, fleets.size(cost))
    rows = [
        [name, finance.line_cell(cost, name) if amount is None else f"{amount:,.2f}"]
        for name, amount in cost.lines.items()
    ]
    rows.append(["total", f"{cost.cost_per_month:,.2f}"])
    table(console, ["Cost", "A month"], rows)
    warn(console, cost.warnings)

    millions = figure((cost.output_tokens_per_month or 0) / 1e6)
    per_million = figure(cost.cost_per_m_output_tokens, 4)
    price = f"{per_million} per million output tokens, over {millions} million a month (from assumed figures)."
    say(console, price, "bold")
    if split := cost.split_per_m:
        say(
            console,
            f"Priced like an API, that is {figure(split.input, 4)} per million input tokens and "
            f"{figure(split.output, 4)} per million output tokens.",
        )
    if cost.tokens_per_joule:
        say(console, f"{figure(cost.tokens_per_joule, 2)} output tokens per joule.")
