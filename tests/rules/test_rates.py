import pytest
from hypothesis import given
from hypothesis import strategies as st

from quartzite import GroupLimit
from quartzite.rules import GroupLimits, Rate, ScheduleError, StartLog, parse_rate, rates

SECOND = 10**7


@pytest.mark.parametrize(
    ("text", "starts", "seconds"),
    [
        ("10/s", 10, 1),
        (" 10 / Second\r\n", 10, 1),
        ("\ufeff600 per minute", 600, 60),
        ("1/5s", 1, 5),
        ("10,000/day", 10_000, 86_400),
        ("100/m", 100, 60),
        ("3/1h 30m", 3, 5400),
        ("2/500ms", 2, 0.5),
    ],
)
def test_rates_as_people_write_them(text, starts, seconds):
    assert parse_rate(text) == (starts, seconds * SECOND)


@pytest.mark.parametrize("text", ["", "10", "10/", "10/5", "0/s", "-1/s", "0.5/s", "1/0s", 10])
def test_a_bad_rate_is_refused_with_examples(text):
    with pytest.raises(ScheduleError, match='such as "10/s"'):
        GroupLimit(rate=text)


@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: GroupLimit(rate="10/month"), "Months"),
        (lambda: GroupLimit(rate="10/M"), "ambiguous"),
        (lambda: GroupLimit(rate="1/999999999d"), "at most 366 days"),
        (lambda: GroupLimit(), "a number, a rate or both"),
        (lambda: GroupLimit(ordered=True), '1, "cluster", ordered=True'),
        (lambda: GroupLimit(1, ordered=True), '1, "cluster", ordered=True'),
        (lambda: GroupLimit(2, "cluster", ordered=True), '1, "cluster", ordered=True'),
        (lambda: GroupLimit(1, "cluster", ordered="no"), "True or False"),
        (lambda: GroupLimits({"mail": "10/s"}), r"GroupLimit\(rate='10/s'\)"),
    ],
)
def test_a_limit_that_would_mislead_is_refused(make, remedy):
    with pytest.raises(ScheduleError, match=remedy):
        make()


@given(
    st.builds(Rate, st.integers(1, 12), st.integers(1, 50)),
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 5), st.integers(1, 4)), max_size=40),
)
def test_no_window_holds_more_than_the_rate(monkeypatch, rate, claims):
    monkeypatch.setattr(rates, "_MOST_ENTRIES", 3)
    now, entries, starts = 0, [], []
    for step, delay, wanted in claims:
        now += step
        log = StartLog(rate, entries, now)
        if granted := min(wanted, log.room):
            log.add(now + 5, granted)
            starts += [now + delay] * granted
        if not log.room:
            rooms = [StartLog(rate, log.entries, log.reopens() + at).room for at in (-1, 0)]
            assert rooms[0] == 0 < rooms[1]
        entries = log.entries
        assert len(entries) <= 3
    starts.sort()
    assert all(b - a >= rate.window for a, b in zip(starts, starts[rate.starts :], strict=False))


@pytest.mark.parametrize(
    ("latest", "left"),
    [(20, [(30, 2)]), (25, [(20, 1), (30, 1)]), (5, [(20, 1), (30, 2)]), (31, [(20, 1), (30, 2)])],
)
def test_a_start_is_taken_back_from_its_own_entry_unless_that_has_expired(latest, left):
    log = StartLog(Rate(5, 100), [(5, 1), (20, 1), (30, 2)], 110)
    log.remove(latest)
    assert log.entries == left
