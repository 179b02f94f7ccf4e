"""When a routine runs."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_repl.agent.routines.times import describe, next_time, parse_when
from agent_repl.errors import UsageError

FORMS = {
    "0 8 * * 1-5": "0 8 * * 1-5",
    "*/5 * * JAN MON": "*/5 * * JAN MON",
    "@daily": "0 0 * * *",
    "Every weekday at 8": "0 8 * * 1-5",
    "weekdays 08:30": "30 8 * * 1-5",
    "mon-fri at 6 p.m.": "0 18 * * 1,2,3,4,5",
    "friday to monday at noon": "0 12 * * 5,6,0,1",
    "every morning": "0 8 * * *",
    "every morning at 7:15": "15 7 * * *",
    "every evening at 7": "0 19 * * *",
    "nightly at 2": "0 2 * * *",
    "every day at midnight": "0 0 * * *",
    "daily at 12am and 12pm": "0 0,12 * * *",
    "each day at 9 in the evening": "0 21 * * *",
    "every Monday morning": "0 8 * * 1",
    "Tuesdays, Thursdays and Saturdays at 9am and 5:30pm": "0 9 * * 2,4,6;30 17 * * 2,4,6",
    "every wed at 17.45": "45 17 * * 3",
    "on weekends at 10": "0 10 * * 6,0",
    "every day of the week at 9": "0 9 * * *",
    "every night of the week at 11": "0 23 * * *",
    "mondays at 9 and fridays at 9": "0 9 * * 1,5",
    "mondays and fridays at 9 and 17": "0 9,17 * * 1,5",
    "each day of the month": "0 8 * * *",
    "every week night at 9": "0 21 * * 1-5",
    "weekly": "0 8 * * 1",
    "every week on sunday at 23:00": "0 23 * * 0",
    "every minute": "* * * * *",
    "every 15 min": "*/15 * * * *",
    "every half hour": "*/30 * * * *",
    "hourly": "0 * * * *",
    "every hour at :20": "20 * * * *",
    "every 120 minutes": "0 */2 * * *",
    "every 6h": "0 */6 * * *",
    "every hour from 9 to 5 on weekdays": "0 9-17 * * 1-5",
    "every 10 minutes between 9am and 5pm": "*/10 9-16 * * *",
    "monthly": "0 8 1 * *",
    "on the 1st and 15th of each month at 9": "0 9 1,15 * *",
    "last day of the month at 18:00": "0 18 L * *",
    "first monday of every month": "0 8 * * 1#1",
    "last friday of the month at noon": "0 12 * * 5L",
    "last business day of the month": "0 8 LW * *",
}
REFUSED = [
    *("", "at 8", "tomorrow at 8", "monday at 8", "every 7 minutes", "every 0 hours", None),
    *("every 2 days", "every 2 weeks", "every other monday", "every second tuesday", "0 8 30 2 *"),
    *("every 30 seconds", "daily at 25", "daily at 13pm", "every day except sunday", "61 * * * *"),
    *("every 3 months", "every hour at 8", "daily at 8 EST", "daily at 8 Mars/Olympus", "x" * 999),
    *("* * * * * *", "* * * * *\nrm x", "monthly on monday", "2 times daily", "every 2 mondays"),
    *("every 2 weekdays", "daily 8-17", "every 1.5 hours", "first weekday of the month"),
    *("every 2nd month", "first week of every month", "daily and weekly", "monthly on the 31st"),
    *("every weekday at 8 and weekends at 10", "every monday morning and friday evening"),
    *("at 9:30 on mondays, at 5pm on fridays", "monthly on the 1st at 9 and the 15th at 10"),
]


@pytest.mark.parametrize(("when", "crons"), FORMS.items())
def test_forms(when, crons):
    assert parse_when(when)[0] == crons.split(";")
    assert describe(*parse_when(when))


@pytest.mark.parametrize("when", REFUSED, ids=lambda it: str(it)[:30])
def test_what_is_not_understood_is_refused(when):
    with pytest.raises(UsageError):
        parse_when(when)


@given(st.lists(st.sampled_from(" ".join([*FORMS, *REFUSED[7:20]]).split()), max_size=6))
def test_any_words_give_times_or_a_clear_error(words):
    try:
        crons, zone = parse_when(" ".join(words))
    except UsageError:
        return
    assert next_time(crons, zone, 1e9) > 1e9 and describe(crons, zone)


def test_zones(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert parse_when("daily at 8") == (["0 8 * * *"], "Asia/Tokyo")
    assert parse_when("daily at 8 in America/New_York") == (["0 8 * * *"], "America/New_York")
    assert parse_when("CRON_TZ=Europe/Paris 0 8 * * *") == (["0 8 * * *"], "Europe/Paris")
    assert parse_when("daily at 8 (utc)")[1] == "UTC"


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 8 * * *", "2027-03-27T08:00+01:00", "2027-03-28T08:00+02:00"),
        ("30 2 * * *", "2027-03-27T02:30+01:00", "2027-03-28T03:00+02:00"),
        ("30 2 * * *", "2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"),
        ("30 2 * * *", "2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"),
        ("30 2 * * *", "2027-10-31T02:10+01:00", "2027-11-01T02:30+01:00"),
        ("0 * * * *", "2027-10-31T02:00+02:00", "2027-10-31T02:00+01:00"),
    ],
)
def test_clock_changes(cron, after, expected):
    after, expected = (datetime.fromisoformat(it).timestamp() for it in (after, expected))
    assert next_time([cron], "Europe/Paris", after) == expected
