"""A finding's interval and its alternatives, in the terminal and in the report."""

import pytest

from fabriclens.cli.common.verdict_html import verdict_html
from fabriclens.cli.common.verdict_text import print_verdict
from fabriclens.model.answers.verdict import Alternative, Location
from tests.model.verdicts import verdict_with


@pytest.mark.parametrize(
    ("lost_range_s", "shown"),
    [
        ((88.2, 101.8), "1 min 35 s lost (likely 1 min 28 s to 1 min 42 s)"),
        ((0, 200), "1 min 35 s lost (likely at most 3 min 20 s)"),
        ((94.9, 95.1), "1 min 35 s lost"),
        (None, "1 min 35 s lost"),
    ],
)
def test_lost_time_comes_with_its_interval(capsys, lost_range_s, shown):
    print_verdict(verdict := verdict_with(lost_s=95, lost_range_s=lost_range_s))
    printed = capsys.readouterr().out
    assert f"{shown}\n" in printed
    assert shown in verdict_html(verdict)
    assert "or maybe" not in printed


def test_alternatives_are_named_as_text_and_each_test_once(capsys):
    others = [
        Alternative(cause="link_errors", location=Location(device=name), test="Look closer.")
        for name in ("leaf2", "<b>\x1b[2J")
    ]
    print_verdict(verdict := verdict_with(alternatives=others))
    printed, report = capsys.readouterr().out, verdict_html(verdict)
    assert "or maybe  a lossy link on leaf2\n" in printed
    assert "to tell   Look closer.\n" in printed
    assert "a lossy link on &lt;b&gt;" in report
    for shown in (printed, report):
        assert shown.count("Look closer.") == 1
        assert "\x1b[2J" not in shown
