"""Dates as days since 1970, and durations as seconds, from the spellings of ISO 8601, Excel and pandas."""

import contextlib
import datetime
import functools
import re

from cwcf_jax.problem import text

DATE_ORDERS = ("day_first", "month_first")
DAY = 86_400
SECONDS = {"week": 7 * DAY, "day": DAY, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
LAST_SHORT_YEAR = 2029  # as in Excel, the year 29 is 2029 and 30 is 1930
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)

# A date's fields are joined by spaces before they meet these formats.
_NAMED = ("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%Y %b %d", "%b %Y", "%b %y", "%Y %b")
_FORMATS = {
    order: ("%Y %m %d", f"{fields} %Y", f"{fields} %y", *_NAMED, *(form.replace("%b", "%B") for form in _NAMED))
    for order, fields in zip(DATE_ORDERS, ("%d %m", "%m %d"), strict=True)
}
_MONTH = re.compile(r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)|(?P<first>\d\d?)/(?P<last>(?:19|20)\d\d)")
_CALENDAR = re.compile(r"\d{1,4}([-/.年]) ?\d\d?(?:\1|月) ?(?:\d\d?|\d{4})[.日]?|(?=.*[a-z]{3})(?=.*\d\d)[a-z\d ,./-]+")
_NO_FIELD = re.compile(r"\A(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|(?<=sep)t\b")
_CLOCK = r"(?P<h>\d+):(?P<min>[0-5]\d)(?::(?P<s>[0-5]\d(?:[.,]\d+)?))?(?: ?(?P<half>[ap])\.?m\.?)?"
_MOMENT = re.compile(rf"(?P<date>.+?)(?:,? |t|:){_CLOCK} ?(?:z|utc|gmt)?(?P<zone>[+-]\d\d(?::?\d\d)?)?")
_AMOUNT = r"\d+(?:\.\d+)?"
_UNIT_WORDS = {
    **{"week": "w|weeks?", "day": "d|days?", "h": "h|hrs?|hours?", "min": "m|mins?|minutes?", "s": "s|secs?|seconds?"},
    **{"ms": "ms|milliseconds?", "us": "us|microseconds?", "ns": "ns|nanoseconds?"},
}
_DURATIONS = [
    re.compile(rf"(?:(?P<day>-?\d+) days?,? \+?|(?P<minus>-))?{_CLOCK}"),  # 2 days 01:30:00
    re.compile(  # P2DT1H30M
        rf"(?P<minus>-)?p(?=.*\d)(?:(?P<week>{_AMOUNT})w)?(?:(?P<day>-?{_AMOUNT})d)?"
        rf"(?:t(?:(?P<h>{_AMOUNT})h)?(?:(?P<min>{_AMOUNT})m)?(?:(?P<s>{_AMOUNT})s)?)?"
    ),
    re.compile(  # 1h 30m
        r"(?P<minus>-)?(?=\d)"
        + "".join(rf"(?:(?P<{unit}>{_AMOUNT}) ?(?:{words}),? ?)?" for unit, words in _UNIT_WORDS.items())
    ),
]
_LONGEST = 80  # characters


def days(cell: str) -> dict[str, float]:
    """Returns the date under each order of day and month that fits. A time with a zone is taken in UTC."""
    cell = text.tidy(cell).casefold()
    if len(cell) > _LONGEST:
        return {}
    if re.match(r"\d{4}-\d\d-\d\d(?:[ t]|\Z)|\d{8}t|\d{4}-w", cell):
        with contextlib.suppress(ValueError):
            return dict.fromkeys(DATE_ORDERS, _since_epoch(datetime.datetime.fromisoformat(cell.upper())))
    if not (moment := _MOMENT.fullmatch(cell)):
        return {order: _since_epoch(date) for order, date in _dates(cell).items()}
    try:
        zone = datetime.time.fromisoformat(f"00:00{moment['zone'] or 'Z'}").tzinfo
        clock = datetime.timedelta(seconds=_total(moment))
        dates = _dates(moment["date"]) if clock.total_seconds() <= DAY else {}
        return {order: _since_epoch(date.replace(tzinfo=zone) + clock) for order, date in dates.items()}
    except (ValueError, OverflowError):
        return {}


def seconds(cell: str) -> float | None:
    """Returns the length of a duration, or the time since midnight of a time of day. `1:30` is an hour and a half."""
    cell = text.tidy(cell).casefold()
    for pattern in _DURATIONS if len(cell) <= _LONGEST else ():
        if parts := pattern.fullmatch(cell):
            return -_total(parts) if parts["minus"] else _total(parts)
    return None


def is_month(cell: str) -> bool:
    """Whether a date has no day, like `2011-12` and `Oct-14`, which could as well be a season or a range."""
    return len(re.findall(r"\d+|[a-z]+", cell.casefold())) == 2


def date_text(value: float, precision: float = 0) -> str:
    """Returns days since 1970 in ISO spelling, rounded so as to hide an error of `precision` days."""
    step = next((step for step in (1e-3, 1, 60, 3600) if step > 2 * precision * DAY), DAY)
    try:
        moment = _EPOCH.replace(tzinfo=None) + datetime.timedelta(seconds=round(value * DAY / step) * step)
    except OverflowError:
        return f"{value:g} days from 1970"
    return moment.isoformat(" ", "milliseconds").removesuffix(".000").removesuffix(" 00:00:00")


def duration_text(value: float) -> str:
    """Returns seconds as `2 days, 1:30:00`, or a short time as `1.5 s`."""
    if not 60 <= abs(value) < 1e13:
        return f"{value:.6g} s"
    return str(datetime.timedelta(seconds=round(value)))


@functools.lru_cache(maxsize=1 << 16)
def _dates(cell: str) -> dict[str, datetime.datetime]:
    if month := _MONTH.fullmatch(cell):
        cell = f"{month['year'] or month['last']}-{month['month'] or month['first']}-1"
    if not _CALENDAR.fullmatch(cell):
        return {}
    fields, found = " ".join(re.findall(r"\d+|[a-z]+", _NO_FIELD.sub("", cell))), {}
    for order, formats in _FORMATS.items():
        for form in (form for form in formats if form.count(" ") == fields.count(" ")):
            with contextlib.suppress(ValueError):
                date = datetime.datetime.strptime(fields, form)
                found[order] = date.replace(date.year - 100) if "%y" in form and date.year > LAST_SHORT_YEAR else date
                break
    return found


def _total(parts: re.Match[str]) -> float:
    """Adds up the groups that are named after units, to the microsecond."""
    given = parts.groupdict()
    amounts = {unit: float(given[unit].replace(",", ".")) for unit in SECONDS if given.get(unit)}
    if given.get("half"):
        amounts["h"] = amounts["h"] % 12 + 12 * (given["half"] == "p")
    return round(sum(amount * SECONDS[unit] for unit, amount in amounts.items()), 6)


def _since_epoch(moment: datetime.datetime) -> float:
    return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) / datetime.timedelta(days=1)
