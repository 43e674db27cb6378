"""A small simulated detector whose FPR goes from 0 to a half, for tests of what is published."""

from datetime import UTC, datetime, timedelta

from support.runs import run_rows

START = datetime(2026, 3, 1, tzinfo=UTC)
RULE = {"name": "false-accusations", "metric": "fpr", "above": 0.05, "severity": "critical"}
KEYS = {
    "name": "essays",
    "slices": ["genre"],
    "alerts": {"rules": [RULE | {"labels": {"team": "trust"}}]},
}


def day(number):
    return (START + timedelta(days=number)).isoformat()


def traffic(days, broken=(), unlabelled=(), detector="main", genres=("essay", "news"), per_day=96):
    """A quarter of the texts are positive. On a broken day half of the negatives are flagged."""
    rows = []
    for index in range(days * per_day):
        number, positive = index // per_day, index % 8 < 2
        flagged = positive or (number in broken and index % 16 < 8)
        rows.append(
            {
                "id": index,
                "time": day((index + 0.5) / per_day),
                "detector": detector,
                "score": 0.6 * flagged + index * 37 % 101 / 300,
                "label": "" if number in unlabelled else int(positive),
                "genre": genres[index % len(genres)],
            }
        )
    return rows


def run(folder, rows, as_of, **keys):
    """As of a number of days after the start."""
    return run_rows(folder, rows, as_of=day(as_of), **KEYS | keys)
