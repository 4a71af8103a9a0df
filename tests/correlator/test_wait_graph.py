"""Who is blamed for a hang, and when nobody is."""

from fabriclens.correlator.diagnosis.wait_graph import find_standstill
from fabriclens.store.queries.rank_states import RankState


def waits(ranks, group="world", members="0-7", number=10, source="flight-recorder"):
    return [
        RankState(source, 0, r, "waiting", group, "all_reduce", number, number, number - 1, members=members)
        for r in ranks
    ]


def outside(ranks, group="world", completed=9, source="flight-recorder"):
    return [
        RankState(source, 0, rank, "outside", group, launched=completed, completed=completed)
        for rank in ranks
    ]


def blamed(states, known=()):
    found = find_standstill(states, known)
    return found and (found.ranks, len(found.doubts))


def test_the_end_of_a_chain_of_waits():
    assert blamed(waits(range(4)) + waits([4, 6, 7], "tensor", "4-7") + outside([5], "tensor")) == ([5], 0)


def test_a_rank_that_left_no_dump_is_named_with_a_doubt_but_not_many_such():
    assert blamed(waits([0, 1, 2, 4, 5, 6, 7])) == ([3], 1)
    assert blamed(waits([0, 1, 2])) == ([], 1)
    assert blamed(waits([0]) + outside([1])) == ([], 1)


def test_ranks_that_all_wait_in_one_collective_name_nobody():
    assert blamed(waits(range(8))) == ([], 1)


def test_a_rank_that_calls_another_collective_is_the_odd_one_out():
    assert blamed(waits(range(7)) + waits([7], "other")) == ([7], 1)
    assert blamed(waits(range(4)) + waits(range(4, 8), "other")) == ([], 1)


def test_dumps_of_a_running_job_show_no_hang():
    assert blamed(waits(range(7), number=500) + outside([7], completed=450)) is None
    assert blamed(waits([7]) + outside(range(7), completed=10)) is None
    assert blamed(outside(range(8))) is None


def test_the_watchdogs_silent_ranks_must_be_few():
    def timed_out(ranks):
        return waits(ranks, "", "", source="watchdog")

    assert blamed(timed_out([0, 1, 3])) == ([2], 1)
    assert blamed(timed_out(range(7)), known=range(8)) == ([7], 1)
    assert blamed(timed_out([0, 1]), known=range(8)) == ([], 1)


def test_dumps_overrule_the_watchdog():
    states = (
        waits([0, 1, 2, 3, 4, 5, 6], "", "", source="watchdog") + waits([0, 1, 2, 3, 4, 5, 7]) + outside([6])
    )
    assert blamed(states) == ([6], 0)


def test_sixteen_thousand_ranks():
    assert blamed(waits([r for r in range(16_384) if r != 9000], members="0-16383") + outside([9000])) == (
        [9000],
        0,
    )
