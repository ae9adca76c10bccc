"""Random tables, written as people save them."""

import datetime

NAMES = ["id", "region", "student name", "test score", "Größe", "paid", "x", "weight (kg)", "n"]
WORDS = ["north", "south", "New York", "Malmö", "absent", "a|b", "Smith, J", 'say "hi"', "x;y"]
TITLES = [
    "Source{sep}Survey",
    "Results",
    "Motor claims 2024",
    "Claims, final",
    "Motor claims, all regions, first quarter",
    "Exported: 2024-01-05",
    "# made by hand",
    "# source, version",
    "Exported{sep}2024-01-05",
]


def random_table(rng):
    """Columns of words, whole numbers, fractions or dates, with a few cells missing."""
    draws = {
        "word": lambda: rng.choice(WORDS[: rng.choice([4, len(WORDS)])]),
        "whole": lambda: rng.randint(-5, 10 ** rng.randint(1, 3)),
        "fraction": lambda: rng.randint(-400, 40_000) / 4,
        "date": lambda: datetime.date(2020, 1, 1) + datetime.timedelta(rng.randint(0, 2000)),
    }
    names = rng.sample(NAMES, rng.randint(1, 5))
    rows = rng.choice([2, 3, 5, 12, 40])
    table = {}
    for position, name in enumerate(names):
        draw = draws[rng.choice(list(draws))]
        # The first column has no gaps, so that no row is empty.
        table[name] = [None if position and rng.random() < 0.1 else draw() for _ in range(rows)]
    return table


def dressed(rng, table):
    """The table's text, with a random separator, decimal mark, titles, quotes and empty rows."""
    sep = rng.choice([",", ",", ";", "\t", "|", "::"])
    decimal = "," if sep in ";\t" and rng.random() < 0.5 else "."
    quote_text = rng.random() < 0.2
    gap = " " if sep != "\t" and rng.random() < 0.1 else ""
    trailing = sep if rng.random() < 0.1 else ""
    seps = sep if len(table) > 1 else ",;|"
    missing = rng.choice(["", "NA"])

    def field(value):
        if isinstance(value, float):
            return f"{value:.2f}".replace(".", decimal)
        if isinstance(value, str) and (quote_text or set(value) & {*seps, '"'}):
            return '"' + value.replace('"', '""') + '"'
        return missing if value is None else str(value)

    rows = [list(table), *zip(*table.values(), strict=True)]
    lines = [(sep + gap).join(map(field, row)) + trailing for row in rows]
    empty = ["", "  ", sep * (len(table) - 1)]
    for _ in range(rng.choice([0, 0, 1, 3])):
        lines.insert(rng.randint(0, len(lines)), rng.choice(empty))
    titles = [title.format(sep=sep) for title in rng.sample(TITLES, rng.choice([0, 0, 1, 2]))]
    # Above words alone, a line with a cell for each column is a header, and nothing says otherwise.
    if not any(isinstance(cell, int | float | datetime.date) for cell in rows[-1]):
        titles = [title for title in titles if len(table) > 1 and sep not in title]
    if titles and rng.random() < 0.5:
        titles.append("")
    if rng.random() < 0.4:
        titles = [title + sep * (len(table) - 1 - title.count(sep)) for title in titles]
    end = rng.choice(["\n", "\r\n", "\r"])
    start = "\ufeff" if rng.random() < 0.1 else ""
    return start + end.join(titles + lines) + rng.choice([end, ""])
