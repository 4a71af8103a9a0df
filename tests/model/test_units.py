import pytest

from fabriclens.model import units
from fabriclens.model.times import parse_micros


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.193, "193 ms"), (2.14, "2.1 s"), (59.7, "1 min"), (190, "3 min 10 s"), (90_000, "1 d 1 h")],
)
def test_durations(seconds, text):
    assert units.duration(seconds) == text


def test_numbers_keep_two_figures():
    assert [units.number(n) for n in (41_000.4, 3.14, 0.00046, 0)] == ["41,000", "3.1", "0.00046", "0"]
    assert [units.percent(n) for n in (0.48, 0.0024, 0)] == ["48%", "0.24%", "0%"]
    assert units.ranges([5, 0, 1, 2]) == "0-2, 5"


def test_control_characters_are_spelled_out():
    assert units.printable("a\x1b[2J\n\u202eé") == "a\\x1b[2J\\n\\u202eé"


@pytest.mark.parametrize(
    "value",
    [
        1796119320.5,
        "1796119320.5",
        "2026-12-01T10:02:00.5Z",
        "2026-12-01 11:02:00.5+01:00",
        " 2026-12-01 10:02:00.5 UTC",
    ],
)
def test_the_spellings_of_a_time(value):
    assert parse_micros(value) == 1_796_119_320_500_000


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("2026-12-01T10:02:00", "no time zone"),
        (1796119320000, "in seconds"),
        ("soon", "neither"),
        (True, "not a time"),
        ("inf", "not a time"),
    ],
)
def test_a_bad_time_names_its_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_micros(value)
