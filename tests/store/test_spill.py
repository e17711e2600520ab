"""A SpillingDict behaves as a dict does, with few entries in memory."""

import random

from sdrindex.store.spill import SpillingDict


def test_spilled_entries_are_found_and_overwritten(monkeypatch):
    monkeypatch.setattr("sdrindex.store.spill._MAX_ENTRIES_IN_MEMORY", 5)
    rng, actual, expected = random.Random(0), SpillingDict(), {}
    keys = [0, 2**63, 2**64 - 1, *(rng.getrandbits(64) for _ in range(40))]
    for key in rng.choices(keys, k=300):
        assert (key in actual, actual.get(key)) == (key in expected, expected.get(key))
        actual[key] = expected[key] = rng.getrandbits(rng.choice([0, 8, 230]))
    assert {key: actual[key] for key in expected} == expected and len(actual._entries) < 5
