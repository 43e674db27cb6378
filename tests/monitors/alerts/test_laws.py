"""What holds of any outcome, on odd traffic and odd configs."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from support.judging import judged, traffic

from detmon.monitors.times import NO_TIME

RULES = [
    *(
        {"metric": name, "shift": 0.05}
        for name in ("auc", "precision", "fnr", "prevalence_estimate", "flag_rate")
    ),
    {"metric": "prevalence", "below": 0.3},
    {"metric": "score_js", "above": 0.1},
]
WINDOWS = [
    {"sizes": ["24h", "3d"], "step": "6h"},
    {"sizes": ["90m", "all"], "step": "4h"},
    {
        "sizes": ["10h"],
        "step": "4h",
        "periods": [{"name": "term", "start": "2026-01-08", "end": "2026-01-10"}],
    },
    {"sizes": ["all"]},
]


@pytest.mark.parametrize("seed", range(8))
def test_episodes_are_orderly_and_agree_with_the_states(seed):
    random = np.random.default_rng(seed)
    shares = [1e-9, 0.05, 0.5, 1 - 1e-9]
    parts = [
        traffic(
            *(first, first + 1, int(random.choice([1, 5, 60]))),
            *random.choice(shares, 3),
            labelled=tuple(random.choice([0, 0.3, 1, 1], 2)),
            group=random.choice(list("abc"), 2),
            by=random.choice(list("xyz"), 2),
        )
        for first in [*range(8), 50]
    ]
    slices = ["group", {"column": "by", "side": "labels", "negatives": ["own", "shared"][seed // 4 % 2]}]
    outcome = judged(
        [part.assign(score=part["score"].round(seed % 3)) for part in parts],
        alerts={"rules": RULES, "keep_defaults": True},
        sampling=["random", "by_flag", "weighted"][seed % 3],
        windows=WINDOWS[seed % 4],
        reference={"first": "2d"},
        slices=slices,
    )

    def key(episode):
        return episode.rule, episode.slice, episode.slice_value, episode.window

    assert outcome.episodes
    for episode in outcome.episodes:
        assert episode.since <= (episode.until or outcome.plan.last_end) <= outcome.plan.last_end
        assert episode.since != NO_TIME or episode.window == "all"
        assert abs(episode.observed - episode.limit) > 0
        assert " nan" not in episode.message
    for one, following in pairwise(
        sorted(outcome.episodes, key=lambda episode: (key(episode), episode.since))
    ):
        assert key(one) != key(following) or one.until <= following.since
    firing = outcome.states.query("state == 'firing'").itertuples()
    assert Counter(map(key, firing)) == Counter(key(found) for found in outcome.firing if found.window)
