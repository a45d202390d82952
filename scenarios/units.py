"""Quantities as people write them: `500ms`, `40/s`, `3.20/h`, `2kW`, `60%`.

Each parser returns base units (seconds, per second, per month, kilowatts), and raises ValueError
with a message that shows the form it expects.

Much of the world parts thousands with a point, so 180.000 may be 180 or 180000. It is refused wherever both readings
are plausible for the quantity. Where three decimals are usual, as in a rate that tokenplan wrote, only a number that
ends in a zero is in doubt, since a round thousand does and a decimal need not.
"""

import math
import re

HOUR_S = 3600.0
DAY_S = 24 * HOUR_S
MONTH_HOURS = 730.0
MONTH_S = MONTH_HOURS * HOUR_S
MOST_MONEY = 1e15
LEAST = 1e-12

_SPELLINGS = {
    "ns": 1e-9,
    "us µs μs": 1e-6,
    "ms msec millisecond milliseconds": 1e-3,
    "s sec secs second seconds": 1.0,
    "m min mins minute minutes": 60.0,
    "h hr hrs hour hours": HOUR_S,
    "d day days": DAY_S,
    "w week weeks": 7 * DAY_S,
    "mo month months": MONTH_S,
    "y yr year years": 12 * MONTH_S,
}
_SECONDS = {name: seconds for names, seconds in _SPELLINGS.items() for name in names.split()}
_KILOWATTS = {"w": 1e-3, "kw": 1.0, "mw": 1e3}
_GIGABYTES = {"gb": 1.0, "tb": 1e3, "gib": 2**30 / 1e9, "tib": 2**40 / 1e9}
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(.*)", re.DOTALL)
_POINT_AND_THREE = re.compile(r"\+?([1-9]\d{0,2})\.(\d{3})(?![\d.,]|[eE][-+]?\d)")
_MOST_MINUTES = 60  # of a wait that is written with m
_MOST_PER_MINUTE = 10_000  # of a rate that is written with /m
_PER = re.compile(r"(?:(?:req|reqs|requests)\s*)?(?:/|per\s)\s*(\w+)")


def not_tiny(number: float) -> float:
    if 0 < number < LEAST:
        raise ValueError(f"{number:g} is below the limit of {LEAST:g}")
    return number


class Exact(str):
    """A number that a program gave, whose point is therefore a decimal point."""


def may_be_thousands(text: str) -> bool:
    return bool(_POINT_AND_THREE.match(text))


def check_point(value: object, *, only_if_round: bool = False) -> None:
    """Refuses a typed value whose point could part thousands."""
    match = _POINT_AND_THREE.match(value.strip()) if isinstance(value, str) and not isinstance(value, Exact) else None
    if not match or (only_if_round and not match[2].endswith("0")):
        return
    whole, decimals = match.groups()
    as_decimal = f"{float(match[0]):g}" if decimals.endswith("0") else f"{whole}.{decimals}0"
    raise ValueError(
        f'"{value}" is ambiguous, since its point could be a decimal point or part thousands; '
        f"write {whole}{decimals} or {as_decimal}"
    )


def whole_sum(value: object) -> object:
    """Checks an amount that is seldom stated to three decimals, like a purchase price, and passes it on."""
    check_point(value)
    return value


def token_figure(value: object) -> object:
    """Checks a mean number of tokens and passes it on. 214.375 is a measured one, and 2.048 is in doubt."""
    check_point(value, only_if_round=bool(re.match(r"\s*\d{3}", str(value))))
    return value


def _split(value: object, example: str) -> tuple[float, str]:
    """Returns the number, and its unit in lower case."""
    text = str(value).strip()
    if text.startswith(("$", "€", "£", "¥")):
        raise ValueError(f'"{value}" has a currency sign; write it like {example}, and state the currency by its key')
    match = _QUANTITY.fullmatch(text.lower())
    if not match or not math.isfinite(float(match[1])):
        raise ValueError(f'"{value}" is not a quantity; write it like {example}')
    number = float(match[1])
    unit = match[2]
    if ".." in text:
        raise ValueError(f'"{value}" is a range, which only a price, a rate of exchange or a forecast may be')
    if re.match(r",\d", unit):
        raise ValueError(f'"{value}" has an ambiguous comma; use a decimal point and no separators, like {example}')
    if re.match(r"[.'_]?\d", unit):
        raise ValueError(f'"{value}" is ambiguous; use a decimal point and no separators, like {example}')
    if number < 0:
        raise ValueError(f'"{value}" is negative')
    return not_tiny(number), unit


def _bad_unit(value: object, unit: str, example: str) -> ValueError:
    problem = "has an unknown unit" if unit else "needs a unit"
    return ValueError(f'"{value}" {problem}; write it like {example}')


def _time(value: object) -> tuple[float, str]:
    example = "500ms, 60s or 1h"
    number, unit = _split(value, example)
    if unit not in _SECONDS:
        raise _bad_unit(value, unit, example)
    if str(value).strip().endswith("M"):
        raise _ambiguous_m(value, "months", " months")
    return number, unit


def _ambiguous_m(value: object, other: str, other_unit: str) -> ValueError:
    number = str(value).strip()[:-1].strip()
    choice = f"{number}min or {number}{other_unit}"
    return ValueError(f'"{value}" is ambiguous, since m could be minutes or {other}; write {choice}')


def seconds(value: object) -> float:
    number, unit = _time(value)
    if _SECONDS[unit] <= HOUR_S:
        check_point(value, only_if_round=True)
    return number * _SECONDS[unit]


def step_time(value: object) -> float:
    """Reads a profile's time, which has decimals and is never minutes."""
    number, unit = _time(value)
    if unit == "m":
        raise _ambiguous_m(value, "milliseconds", "ms")
    return number * _SECONDS[unit]


def wait(value: object) -> float:
    """Reads a time that may be milliseconds or minutes, like a timeout. 5m is minutes, and 500m is in doubt."""
    number, unit = _time(value)
    if unit == "m" and number > _MOST_MINUTES:
        raise _ambiguous_m(value, "milliseconds", "ms")
    if _SECONDS[unit] < 1:
        check_point(value, only_if_round=True)
    return number * _SECONDS[unit]


def timeout(value: object) -> float:
    """Reads a wait that may also be thousands of seconds."""
    seconds(value)
    return wait(value)


def latency(value: object) -> float:
    """Reads the time to a token."""
    step_time(value)
    return wait(value)


def interval(value: object) -> float:
    """Reads the time between rare events, which may be months."""
    if _time(value)[1] == "m":
        raise _ambiguous_m(value, "months", " months")
    return seconds(value)


def long_span(value: object) -> float:
    """Returns the seconds of a span that is counted in months. Units under an hour are refused: `18m` is minutes."""
    example = "4y, 18 months or 6 weeks"
    number, unit = _split(value, example)
    if _SECONDS.get(unit, 0) < HOUR_S and number:
        raise _bad_unit(value, unit, example)
    if _SECONDS.get(unit, 0) <= DAY_S:
        check_point(value)
    return number * _SECONDS.get(unit, 0)


def _per(value: object, example: str) -> tuple[float, str]:
    number, unit = _split(value, example)
    match = _PER.fullmatch(unit)
    if not match or match[1] not in _SECONDS:
        raise _bad_unit(value, unit, example)
    return number, match[1]


def _minute_or_month(value: object) -> ValueError:
    return ValueError(f'"{value}" could be per minute or per month; write /min or /month')


def per_second(value: object) -> float:
    number, period = _per(value, "40/s or 600/min")
    if period == "m" and (number >= _MOST_PER_MINUTE or str(value).strip().endswith("M")):
        raise _minute_or_month(value)
    check_point(value, only_if_round=_SECONDS[period] <= 1)
    return number / _SECONDS[period]


def per_month(value: object) -> float:
    number, period = _per(value, "3.20/h, 500/month or 3000/y")
    if period == "m":
        raise _minute_or_month(value)
    if _SECONDS[period] > HOUR_S:  # clouds state hourly prices to three decimals
        check_point(value)
    monthly = number * MONTH_S / _SECONDS[period]
    if monthly > MOST_MONEY:
        raise ValueError(f'"{value}" is beyond the limit of {MOST_MONEY:g} a month')
    return monthly


def _power(value: object) -> tuple[float, str]:
    example = "700W or 8kW"
    number, unit = _split(value, example)
    if unit not in _KILOWATTS or number > 1e9:
        raise _bad_unit(value, unit, example)
    if str(value).strip().endswith("mW"):
        raise _ambiguous_mw(value)
    if unit == "w":
        check_point(value)
    return number * _KILOWATTS[unit], unit


def _ambiguous_mw(value: object) -> ValueError:
    return ValueError(f'"{value}" is ambiguous, since mW is milliwatts and MW megawatts; write it in W, kW or MW')


def kilowatts(value: object) -> float:
    """Reads the power of a site, which may be thousands of kilowatts."""
    power_kw, unit = _power(value)
    if unit == "kw":
        check_point(value, only_if_round=True)
    return power_kw


def node_kilowatts(value: object) -> float:
    power_kw, unit = _power(value)
    if unit == "mw" and not str(value).strip().endswith("MW"):
        raise _ambiguous_mw(value)
    return power_kw


def gigabytes(value: object) -> float:
    number, unit = _split(value, "500GB or 2TB")
    if unit not in _GIGABYTES or number > 1e9:
        raise _bad_unit(value, unit, "500GB or 2TB")
    if unit.startswith("g"):
        check_point(value, only_if_round=number >= 10)  # 1.024GB is in doubt, and a device's 79.647GiB is not
    return number * _GIGABYTES[unit]


def portion(value: object) -> float:
    """Reads a share that may also be zero."""
    number, unit = _split(value, "0.2 or 20%")
    if number == 0 and unit in ("", "%"):
        return 0
    return share(value)


def yearly_rate(value: object) -> float:
    number, unit = _split(value, "8%/y")
    if not re.fullmatch(r"%(\s*(/|per\s|a\s)\s*(y|yr|year))?", unit) or number > 100:
        raise ValueError(f'"{value}" is not a yearly rate up to 100%; write it like 8%/y')
    return number / 100


def share(value: object) -> float:
    number, unit = _split(value, "0.6 or 60%")
    fraction = number / 100 if unit == "%" else number
    if unit not in ("", "%") or not 0 < fraction <= 1:
        raise ValueError(f'"{value}" is not a share above 0 and up to 100%; write it like 0.6 or 60%')
    return fraction


def percentage(value: object) -> float:
    number, unit = _split(value, "40%")
    if unit != "%":
        raise _bad_unit(value, unit, "40%")
    return number / 100


def growth(value: object) -> float:
    """Returns compound growth as a share each month."""
    example = "8%/month, 150%/y or -2%/month"
    text = str(value).strip().replace("−", "-")
    number, unit = _split(text.removeprefix("-"), example)
    match = _PER.fullmatch(unit.removeprefix("%").strip())
    if not unit.startswith("%") or not match or _SECONDS.get(match[1], 0) < DAY_S:
        raise _bad_unit(value, unit, example)
    factor = 1 + (-number if text.startswith("-") else number) / 100
    if not 0 < factor <= 1000:
        raise ValueError(f'"{value}" must be above -100% and below 100,000%')
    return float(factor ** (MONTH_S / _SECONDS[match[1]]) - 1)


def write_number(number: float, figures: int) -> str:
    """Returns text that no reader takes for thousands."""
    text = f"{number:.{figures}g}"
    return f"{text}0" if may_be_thousands(text) else text


def write_growth(monthly: float) -> str:
    return f"{100 * monthly:.10g}%/month"


def positive(number: float) -> float:
    if number <= 0:
        raise ValueError("must be more than zero")
    return number


def rough_duration(duration_s: float) -> str:
    """Writes an estimate of a time, no more exactly than it deserves."""
    if duration_s < 90:
        return f"{max(5 * round(duration_s / 5), 1)} s"
    if duration_s < 100 * 60:
        return f"{duration_s / 60:.0f} min"
    return f"{duration_s / HOUR_S:,.1f} h"


def write_duration(duration_s: float) -> str:
    """The inverse of `seconds`, to six figures. Workload signatures hold this text, so it must not change."""
    for unit in ("h", "min"):
        if duration_s > 60 and duration_s % _SECONDS[unit] == 0:
            return f"{duration_s / _SECONDS[unit]:.6g}{unit}"
    unit = next((unit for unit in ("s", "ms", "us") if duration_s >= _SECONDS[unit]), "ns")
    return f"{duration_s / _SECONDS[unit]:.6g}{unit}"
