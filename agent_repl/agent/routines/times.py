"""When a routine runs. Plain words become cron expressions, and cronsim finds the times."""

import re
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from agent_repl.errors import UsageError

LONGEST = 200
EXAMPLES = (
    'Use cron ("0 8 * * 1-5") or words such as "every weekday at 8", "every 15 minutes" or '
    '"monthly on the 1st at 9:30". A time zone such as Europe/Paris may follow.'
)
DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
DAY = r"(sun|mon|tue|wed|thu|fri|sat)(?:s|r|rs|(?:s|nes|rs|ur)?days?)?"
TIME = r"(\d\d?)(?:[:.](\d\d))? ?(am|pm)?"
NTH = {"first": "#1", "second": "#2", "third": "#3", "fourth": "#4", "last": "L"}
USUAL_HOURS = {"morning": 8, "afternoon": 14, "evening": 18, "night": 22}
DAY_OR_TIME = re.compile(
    rf"\b(?:(?P<day>{DAY}|week(?:day|end)s?|\d+(?:st|nd|rd|th))\b|\d|{'|'.join(USUAL_HOURS)})"
)
ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
SPELLINGS = {
    r"\b([ap])\.m\.?": r"\1m",
    r"\b(12 )?(noon|midday)\b": "12pm",
    r"\b(12 )?midnight\b": "12am",
    r"\bhourly\b": "every hour",
    r"\bnightly\b": "every night",
    r"\bhalf(?: an|-)? ?hour\b": "30 minutes",
    r"\b(?:each|once an?)\b": "every",
    r"\b(every (?:day|\w+ing|afternoon|night)) (?:of|in) (?:the|every) (?:week|month)\b": r"\1",
    r"\bweek ?night": "weekday night",
    r"\b(?:work(?:ing)?|business|week) ?day": "weekday",
}


def parse_when(when: object) -> tuple[list[str], str]:
    """Return cron expressions, and the time zone's name: the one given, or else this machine's."""
    if not isinstance(when, str) or len(when) > LONGEST:
        raise UsageError(f"`when` is a text of at most {LONGEST} characters. {EXAMPLES}")
    named = re.search(
        r"(?:\b(?:in |(?:CRON_)?TZ=))?\(?\b(UTC|GMT|[A-Z][a-z]+/[A-Z][\w/+-]+)\)?",
        re.sub(r"(?i)\b(utc|gmt)\b", lambda it: it[0].upper(), when),
    )
    text = " ".join((when[: named.start()] + when[named.end() :] if named else when).split())
    text = ALIASES.get(text.lower(), text)
    is_cron = re.fullmatch(r"[\d*,/-]+ [\d*,/-]+ [\dLW*,/-]+ \S+ \S+", text)
    try:
        crons = [text] if is_cron else _from_words(text.lower())
        zone = named[1] if named else _local_zone()
        next_time(crons, zone, datetime.now().timestamp())
    except (CronSimError, ValueError) as error:
        raise UsageError(f"Cannot use {when!r} as a schedule: {error}. {EXAMPLES}") from None
    return crons, zone


def next_time(crons: list[str], zone: str, after: float) -> float:
    """As in Debian's cron, a time of day that the clocks skip or repeat comes once."""
    start = datetime.fromtimestamp(after, _zone(zone))
    found: list[float] = []
    for cron in crons:
        times = (it.timestamp() for it in CronSim(cron, start))
        found += filter(None, [next((it for it in times if it > after), None)])
    if not found:
        raise ValueError("that day never comes")
    return min(found)


def describe(crons: list[str], zone: str) -> str:
    explained = (CronSim(cron, datetime.now()).explain() for cron in crons)
    return f"{'; '.join(explained)} ({zone or 'local time'})"


def shown(moment: float, zone: str) -> str:
    return datetime.fromtimestamp(moment, _zone(zone)).strftime("%a %Y-%m-%d %H:%M")


def _zone(name: str) -> tzinfo:
    import tzlocal

    try:
        return ZoneInfo(name) if name else tzlocal.get_localzone()
    except (KeyError, OSError, ValueError):
        raise UsageError(f"There is no time zone {name or 'set on this machine'}.") from None


def _local_zone() -> str:
    import warnings

    import tzlocal

    try:
        with warnings.catch_warnings(action="ignore"):
            tzlocal.reload_localzone()
            return tzlocal.get_localzone_name() or ""
    except (KeyError, ValueError):
        raise ValueError("this machine's time zone has no standard name") from None


class _Words:
    """A phrase from which known parts are taken. What is left is refused, and never guessed at."""

    def __init__(self, text: str) -> None:
        for pattern, plain in SPELLINGS.items():
            text = re.sub(pattern, plain, text)
        self.rest = text

    def take(self, pattern: str) -> list[tuple[str, ...]]:
        whole = re.compile(rf"(?<![\w:.])(?:{pattern})(?![\w:])")
        found = [it.groups("") for it in whole.finditer(self.rest)]
        self.rest = whole.sub(" ", self.rest)
        return found


def _from_words(text: str) -> list[str]:
    words = _Words(text)
    order = "".join("d" if it["day"] else "t" for it in DAY_OR_TIME.finditer(words.rest))
    steps = words.take(r"every (\d+ ?)?(m|h)(?:in(?:ute)?s?|(?:ou)?rs?)?")
    if re.search(r"every \d+( (?![ap]m)|(st|nd|rd|th) (week|month))", words.rest):
        raise ValueError("only minutes and hours can be counted")
    day, weekday, repeats = _days(words)
    if len(steps) == 1:
        times = [_interval(words, int(steps[0][0] or 1), steps[0][1])]
    else:
        times = _times_of_day(words)
    has_every = words.take("every")
    words.take(r"at|on|the|of|and|in|o'clock|local|time")
    if (unknown := words.rest.replace(",", " ").strip(" .").split()) or len(steps) > 1:
        raise ValueError(f"{' '.join(unknown) or text!r} is not understood")
    names_days = (weekday, day) != ("*", "*") or re.search("|".join(USUAL_HOURS), text)
    if not (steps or repeats or (has_every and names_days)):
        raise ValueError("it does not say how often")
    if re.search("dt+d+t|td+t+d", order) and (len(times) > 1 or "," in times[0]):
        raise ValueError("days that have different times need a routine each")
    if day.isdigit() and int(day) > 28:
        raise ValueError('some months have no such day. Say "last day of the month", or use cron')
    return [f"{time} {day} * {weekday}" for time in times]


def _days(words: _Words) -> tuple[str, str, bool]:
    """Cron's day of the month and day of the week, and whether the words say that they repeat."""
    weekdays = [
        f"{DAYS.index(name)}{NTH[nth]}" for nth, name in words.take(rf"({'|'.join(NTH)}) {DAY}")
    ]
    days = ["LW"] * bool(words.take("last weekday"))
    days += ["L"] * bool(words.take("last day|end")) + ["1"] * bool(words.take("first(?: day)?"))
    days += [a or b for a, b in words.take(r"(\d\d?)(?:st|nd|rd|th)(?: day)?|on day (\d\d?)")]
    is_monthly, is_weekly = words.take("month(?:ly)?"), words.take("week(?:ly)?")
    if (weekdays or days) and not is_monthly:
        raise ValueError("it does not say of which months")
    for first, last in words.take(rf"(?:from )?{DAY} ?(?:-|to|through) ?{DAY}"):
        start, end = DAYS.index(first), DAYS.index(last)
        weekdays += [str(it % 7) for it in range(start, end + 1 + 7 * (end < start))]
    is_plural = (
        bool(re.search(r"days\b|weekends|mornings|evenings", words.rest)) or len(weekdays) > 1
    )
    plain = [str(DAYS.index(name)) for (name,) in words.take(DAY)]
    plain += ["1-5"] * bool(words.take("weekdays?")) + ["6,0"] * bool(words.take("weekends?"))
    if plain and is_monthly:
        raise ValueError("it does not say which of the month's weeks")
    weekdays += plain
    if days and weekdays:
        raise ValueError("it has both a date and a day of the week")
    is_daily = words.take("daily|(?:every ?)day")
    if sum(map(bool, (is_daily, is_weekly, is_monthly))) > 1 or (is_daily and days):
        raise ValueError("it must be daily, weekly or monthly, and only one of those")
    day = ",".join(days) or ("1" if is_monthly and not weekdays else "*")
    weekday = ",".join(weekdays) or ("1" if is_weekly else "*")
    return day, weekday, bool(is_daily or is_weekly or is_monthly or is_plural)


def _interval(words: _Words, step: int, unit: str) -> str:
    if unit == "m" and step % 60 == 0:
        step, unit = step // 60, "h"
    if not step or (60 if unit == "m" else 24) % step:
        raise ValueError(f"the step must divide {'an hour' if unit == 'm' else 'a day'} evenly")
    hours, every = "*", f"/{step}" * (step > 1)
    for span in words.take(rf"(?:from|between) {TIME} ?(?:-|to|and|until) ?{TIME}")[:1]:
        (first, a), (last, b) = _clock(*span[:3]), _clock(*span[3:])
        last += 12 * (last < first <= 12 and not span[5] and last + 12 > first)
        if a or b or last <= first:
            raise ValueError("a span must be whole hours within one day")
        hours = f"{first}-{last - (unit == 'm')}"
    if unit == "m":
        return f"*{every} {hours}"
    past = [a or b for a, b in words.take(r"at :(\d\d)|(\d\d?)(?: minutes)? past(?: the hour)?")]
    return f"{','.join(past) or 0} {hours}{every}"


def _times_of_day(words: _Words) -> list[str]:
    parts = [part for (part,) in words.take(f"({'|'.join(USUAL_HOURS)})s?")]
    times = [_clock(*it, *parts[:1] * (len(parts) == 1)) for it in words.take(TIME)]
    if times and len(parts) > 1:
        raise ValueError("it needs am or pm with each time, in place of the parts of the day")
    hours: dict[int, list[str]] = {}
    usual = [(USUAL_HOURS[it], 0) for it in parts or ["morning"]]
    for hour, minute in dict.fromkeys(times or usual):
        hours.setdefault(minute, []).append(str(hour))
    return [f"{minute} {','.join(its)}" for minute, its in hours.items()]


def _clock(hours: str, minutes: str, half: str, part: str = "") -> tuple[int, int]:
    hour, minute = int(hours), int(minutes or 0)
    if hour > (12 if half else 23) or minute > 59:
        raise ValueError(f"{hours}:{minute:02}{half} is not a time of day")
    if not half and hour <= 12 and part not in ("", "morning"):
        half = "am" if part == "night" and hour % 12 < 6 else "pm"
    return hour % 12 + 12 * (half == "pm") if half else hour, minute
