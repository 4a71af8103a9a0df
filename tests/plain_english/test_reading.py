from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabriclens.model.errors import BadInputError
from fabriclens.plain_english.reading import EXAMPLES, read_question

# A Wednesday.
NOW = datetime(2026, 12, 2, 10, 30, tzinfo=ZoneInfo("Europe/Paris"))


def period(question):
    return question.period and f"{question.period.start:%d %H:%M} to {question.period.end:%d %H:%M}"


@pytest.mark.parametrize(
    ("text", "job"),
    [
        ("hey, why is my job running slow?", None),
        ("Why's my training so slow??", None),
        ("what\N{RIGHT SINGLE QUOTATION MARK}s wrong with my job", None),
        ("my job is slow", None),
        ("why is it so slow right now", None),
        ("why is job 4242 slow", "4242"),
        ("WHY IS JOB #4242.1 SO SLOW?", "4242.1"),
        ("why is 7_3 slower than usual", "7_3"),
        ("what is slowing down Llama-70B?", "Llama-70B"),
        ("can you tell me why job 12+1 is taking so long", "12+1"),
        ("why did job 4242 hang", "4242"),
        ("is job 4242 slow because of the network?", "4242"),
        ("why is job 4242 not making progress", "4242"),
        ("why is 'last night run' slow", "last night run"),
        ("why is job team-a/llama stuck", "team-a/llama"),
        ("why is job test slow", "test"),
        ("why is job training slow", "training"),
    ],
)
def test_why(text, job):
    question = read_question(text, NOW)
    assert (question.kind, question.job, question.period) == ("why", job, None)


@pytest.mark.parametrize(
    ("text", "causes", "mine"),
    [
        ("which jobs were hit by congestion", {"congestion"}, False),
        ("Which job was hit by which congestion?", {"congestion"}, False),
        ("what jobs got affected by network congestion?", {"congestion"}, False),
        ("who suffered from PFC storms or packet loss", {"pfc_storm", "link_errors"}, False),
        ("show me the jobs slowed down by thermal throttling", {"gpu_throttle"}, False),
        ("did congestion affect any jobs", {"congestion"}, False),
        ("was there any congestion", {"congestion"}, False),
        ("were any of my jobs hit by link_down", {"link_down"}, True),
        ("which jobs were slow", set(), False),
    ],
)
def test_which(text, causes, mine):
    question = read_question(text, NOW)
    assert (question.kind, question.causes, question.mine) == ("impact", causes, mine)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("last night", "01 18:00 to 02 08:00"),
        ("overnight", "01 18:00 to 02 08:00"),
        ("since last night", "01 18:00 to 02 10:30"),
        ("yesterday", "01 00:00 to 02 00:00"),
        ("yesterday afternoon", "01 12:00 to 01 18:00"),
        ("today", "02 00:00 to 02 10:30"),
        ("this morning", "02 04:00 to 02 10:30"),
        ("in the last hour", "02 09:30 to 02 10:30"),
        ("over the past two days", "30 10:30 to 02 10:30"),
        ("last 90m", "02 09:00 to 02 10:30"),
        ("in the last half hour", "02 10:00 to 02 10:30"),
        ("this week", "30 00:00 to 02 10:30"),
        ("over the weekend", "28 00:00 to 30 00:00"),
        ("on Monday night", "30 18:00 to 01 08:00"),
        ("last Wednesday", "25 00:00 to 26 00:00"),
        ("on 2026-11-27", "27 00:00 to 28 00:00"),
        ("since 14:05", "01 14:05 to 02 10:30"),
        ("at 3am", "02 02:30 to 02 03:30"),
        ("last night around 2:00", "02 01:30 to 02 02:30"),
        ("yesterday between 2 and 4pm", "01 14:00 to 01 16:00"),
        ("from 11pm to 1am", "01 23:00 to 02 01:00"),
        ("2 hours ago", "02 08:00 to 02 09:00"),
    ],
)
def test_times(words, expected):
    assert period(read_question(f"which jobs were hit by congestion {words}?", NOW)) == expected
    about_one = read_question(f"{words}, why was job 42 slow?", NOW)
    assert (about_one.job, period(about_one)) == ("42", expected)


def test_the_reading_names_the_job_the_cause_and_the_zone():
    assert read_question("which jobs were hit by congestion last night", NOW).reading() == (
        "Which jobs were hit by congestion from Tue 2026-12-01 18:00 CET to Wed 2026-12-02 08:00 CET?"
    )
    assert read_question("why is my job slow", NOW).reading("7") == "Why is job 7 slow?"


def test_an_hour_stays_an_hour_when_the_clocks_change():
    question = read_question("who was hit in the last 3 hours", NOW.replace(month=10, day=25, hour=4))
    assert question.window["to"] - question.window["from"] == 3 * 3600


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "asks neither"),
        ("why is the sky blue", "asks neither"),
        ("cancel job 4242", "asks neither"),
        ("which jobs were not hit by congestion", "'not'"),
        ("which jobs caused congestion", "asks neither"),
        ("which jobs were hit by congestion on leaf03", "'leaf03'"),
        ("which jobs were hit last Christmas", "'last Christmas'"),
        ("which jobs were hit before yesterday", "'before'"),
        ("why are jobs 1 and 2 slow", "'1 and 2'"),
        ("why is my job slow in December", "'December'"),
        ("which jobs were hit this evening", "in the future"),
        ("which jobs were hit on 2026-02-30", "no date"),
        ("which jobs were hit at 25:00", "no time of day"),
    ],
)
def test_what_cannot_be_read_gets_the_reason_and_examples(text, words):
    with pytest.raises(BadInputError, match=words) as refusal:
        read_question(text, NOW)
    assert all(example in str(refusal.value) and read_question(example, NOW) for example in EXAMPLES)


WORDS = (
    "why which job jobs slow hit my last night since at between and from to 0 99999 3am 12:61 hours "
    "months ago ' this"
)


@given(st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=4), max_size=9))
def test_any_text_is_read_or_refused(words):
    try:
        window = read_question(" ".join(words), NOW).window
    except BadInputError as error:
        assert "for example" in str(error)
    else:
        assert not window or 0 <= window["from"] < window["to"] <= NOW.timestamp()
