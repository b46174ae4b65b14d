"""The search alone, against versions whose outcomes are given."""

import math
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from pinmatrix.bisecting.search import Change, changes, next_bisecting, next_scanning
from pinmatrix.upstream.releases import FLASHINFER_RELEASES

ANY_HISTORY = st.lists(st.sampled_from(["pass", "fail", "skip"]), min_size=1, max_size=40)
OPPOSITE = {"pass": "fail", "fail": "pass"}


def follow(truth, choose=next_bisecting, stored=()):
    """Returns all that is known at the end, and the versions that had to be tested."""
    known, tested = {position: truth[position] for position in stored}, []
    while positions := choose(len(truth), known):
        assert not known.keys() & set(positions)
        tested += positions
        known |= {position: truth[position] for position in positions}
    return known, tested


def true_changes(truth):
    answers = [position for position, outcome in enumerate(truth) if outcome != "skip"]
    return [
        Change("break" if truth[b] == "fail" else "fix", a, b) for a, b in pairwise(answers) if truth[a] != truth[b]
    ]


@st.composite
def one_change(draw, skips=True):
    first = draw(st.sampled_from(["pass", "fail"]))
    truth = [first] * draw(st.integers(1, 60)) + [OPPOSITE[first]] * draw(st.integers(1, 60))
    skipped = draw(st.sets(st.integers(0, len(truth) - 1))) if skips else ()
    return ["skip" if position in skipped else outcome for position, outcome in enumerate(truth)]


def test_the_fix_of_mla_page_overflow_takes_seven_runs_at_most_wherever_it_lies():
    releases = FLASHINFER_RELEASES[FLASHINFER_RELEASES.index("0.6.0") : FLASHINFER_RELEASES.index("0.6.14") + 1]
    assert len(releases) == 23
    found = {}
    for fixed in range(1, len(releases)):
        known, tested = follow(["fail"] * fixed + ["pass"] * (len(releases) - fixed))
        assert len(tested) <= 7
        assert tested[:2] == [0, len(releases) - 1]
        (change,) = changes(known)
        found[releases[fixed]] = change.kind, releases[change.before], releases[change.after]
    assert found["0.6.11"] == ("fix", "0.6.10.post1", "0.6.11")


@given(one_change(skips=False))
def test_one_change_takes_both_ends_and_a_logarithm(truth):
    known, tested = follow(truth)
    assert changes(known) == true_changes(truth)
    assert len(tested) <= 2 + math.ceil(math.log2(len(truth) - 1))


@given(one_change(), st.data())
def test_skips_and_stored_results_leave_the_narrowest_range(truth, data):
    stored = data.draw(st.sets(st.integers(0, len(truth) - 1)))
    assert changes(follow(truth, stored=stored)[0]) == true_changes(truth)


@given(ANY_HISTORY)
def test_whatever_the_history_every_change_found_is_real_and_ends_that_differ_give_one(truth):
    known, _ = follow(truth)
    real = true_changes(truth)
    assert set(changes(known)) <= set(real)
    assert len(changes(known)) == len(real) % 2
    answers = [position for position, outcome in enumerate(truth) if outcome != "skip"]
    assert {*answers[:1], *answers[-1:]} <= known.keys()


@given(ANY_HISTORY, st.integers(0, 12))
def test_a_search_that_is_resumed_tests_only_the_rest(truth, done):
    known, tested = follow(truth)
    resumed, rest = follow(truth, stored=tested[:done])
    assert resumed == known
    assert sorted(rest) == sorted(tested[done:])


@given(ANY_HISTORY)
def test_a_scan_finds_every_change(truth):
    assert changes(follow(truth, next_scanning)[0]) == true_changes(truth)


def test_a_fault_that_comes_and_goes_is_found_from_one_stored_failure():
    truth = ["pass"] * 9 + ["fail"] * 2 + ["pass"] * 9
    assert changes(follow(truth)[0]) == []
    assert changes(follow(truth, stored=[10])[0]) == [Change("break", 8, 9), Change("fix", 10, 11)]


def test_a_group_of_skips_away_from_the_change_is_not_walked_through():
    truth = ["pass"] * 5 + ["fail"] * 15 + ["skip"] * 24 + ["fail"] * 20
    known, tested = follow(truth)
    assert changes(known) == [Change("break", 4, 5)]
    assert sum(truth[position] == "skip" for position in tested) <= 2
