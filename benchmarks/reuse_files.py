"""Makes the files that the jobs of `bench_reuse` work on: two of each kind, always the same."""

import json
import random
import sqlite3
from collections.abc import Callable
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

START = datetime(2026, 3, 2, 8)
PEOPLE = ["Ana", "Bo", "Chidi", "Dee"]


def make_files(workspace: Path) -> None:
    chance = random.Random(0)

    def write(name: str, line: Callable[[int], str], count: int, head: str = "", foot: str = ""):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        lines = [head, *map(line, range(count)), foot]
        (workspace / name).write_text("\n".join(filter(None, lines)) + "\n")

    def at(**since: int) -> datetime:
        return START + timedelta(**since)

    def request(n: int) -> str:
        path = chance.choice(["/", "/cart", f"/item/{n}", f"/search?q={n}", f"/user/{n}/orders"])
        seconds = chance.expovariate(30 / len(path))
        when = f"{at(seconds=n):%d/%b/%Y:%H:%M:%S} +0000"
        return f'192.0.2.{n % 99} - - [{when}] "GET {path} HTTP/1.1" 200 512 rt={seconds:.3f}'

    def event(n: int) -> str:
        ends = at(hours=7 * n, minutes=chance.choice([30, 60, 90]))
        times = f"DTSTART:{at(hours=7 * n):%Y%m%dT%H%M%SZ}\nDTEND:{ends:%Y%m%dT%H%M%SZ}"
        status = chance.choice(["CONFIRMED"] * 5 + ["CANCELLED"])
        organiser = f"ORGANIZER;CN={chance.choice(PEOPLE)}:mailto:team@example.com"
        return f"BEGIN:VEVENT\n{times}\n{organiser}\nSTATUS:{status}\nEND:VEVENT"

    def point(n: int) -> str:
        place = f'lat="{54.4 + n / 2000:.5f}" lon="{-3 + chance.random() / 999:.5f}"'
        return f"<trkpt {place}><ele>{100 + n + chance.randint(-4, 4)}</ele></trkpt>"

    def case(n: int) -> str:
        failure = '<failure message="timed out"/>' * (n == 3 or chance.random() < 0.03)
        return f'<testcase classname="tests.shop" name="test_{n}">{failure}</testcase>'

    def message(n: int) -> str:
        text = chance.choice(["ok", "<Media omitted>", "see you at 7:30", "list:\nmilk: 2"])
        return f"{at(minutes=47 * n):%d/%m/%Y, %H:%M} - {chance.choice(PEOPLE)}: {text}"

    def reading(n: int) -> str:
        degrees = 4 + chance.random() + chance.uniform(4, 6) * (n % 90 > 85)
        return (
            f"{at(minutes=10 * n):%d.%m.%Y %H:%M};{degrees:.1f}".rpartition(".")[0] + f",{n % 10}"
        )

    def payment(n: int) -> str:
        amount = f"{chance.uniform(3, 90):.2f}"
        columns = f",{amount}" if n % 5 == 0 else f"{amount},"
        return f'{at(days=n):%d %b %Y},"{chance.choice(PEOPLE)}, Ltd",{columns}'

    track = '<gpx xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>', "</trkseg></trk></gpx>"
    for number, tag in enumerate(("march", "april")):
        write(f"access-{tag}.log", request, 900)
        write(f"work-{tag}.ics", event, 60, "BEGIN:VCALENDAR", "END:VCALENDAR")
        write(f"walk-{tag}.gpx", point, 200 + 90 * number, *track)
        for run in range(5):
            write(f"ci-{tag}/run{run}.xml", case, 20, "<testsuite>", "</testsuite>")
        write(f"chat-{tag}.txt", message, 300)
        write(f"fridge-{tag}.csv", reading, 200 + 90 * number, "Logger TX-4\nZeit;Temperatur")
        write(f"bank-{tag}.csv", payment, 25 + number, "Date,Payee,Paid out,Paid in")
        write(
            f"papers-{tag}.bib",
            lambda n: f"@article{{key{n},\n  title = {{On {{X{n}}}}},\n  year = 2020\n}}",
            12,
        )
        write(f"draft-{tag}.tex", lambda n: f"See \\citep[p.~2]{{key{chance.randrange(14)}}}.", 14)
    for app in ("web", "mobile"):
        for language in ("en", "de", "fr"):
            keys = [f"k{n}" for n in range(8) if language == "en" or chance.random() < 0.85]
            texts = json.dumps({"menu": dict.fromkeys(keys, language)}, indent=1)
            write(f"{app}/locales/{language}.json", str, 0, texts)
    with closing(sqlite3.connect(workspace / "shop.db")) as shop, shop:
        shop.executescript(
            "CREATE TABLE products (id INTEGER PRIMARY KEY, name, price_cents);"
            "CREATE TABLE sales (id INTEGER PRIMARY KEY, product_id, quantity, sold_on, returned)"
        )
        for n, name in enumerate(["kettle", "mug", "teapot", "tray", "whisk"]):
            shop.execute("INSERT INTO products VALUES (?, ?, ?)", [n, name, 2500 - 400 * n])
        for n in range(400):
            sale = chance.randrange(5), chance.randint(1, 4), f"{at(hours=3 * n):%F}", n % 9 == 0
            shop.execute("INSERT INTO sales VALUES (NULL, ?, ?, ?, ?)", sale)
