import re

import pytest

from fabriclens.collectors.scheduler.slurm import Slurm
from fabriclens.collectors.spans import SpanTracker
from fabriclens.model.errors import UnavailableError

NAME = "odd|name\n8|8|RUNNING"
JOB = ["8", "7_3", "RUNNING", "1000", "9999", "ada", "501", "train", "n[08-09],m1", NAME]
STEP = ["7_3.0", "1002", "n[08-09]", "python"]


class Commands:
    """Answers in the format that it is asked for."""

    def __init__(self, jobs=(), steps=(), accounted=()):
        self.jobs, self.steps, self.accounted, self.calls = jobs, steps, accounted, []

    def __call__(self, command):
        self.calls.append(command)
        rows = self.accounted if command[0] == "sacct" else self.steps if "--steps" in command else self.jobs
        if isinstance(rows, Exception):
            raise rows
        separator = re.search(r"~\w+~", " ".join(command))[0]
        return "".join("".join(cell + separator for cell in row) + "\n" for row in rows)


def test_an_array_task_its_step_and_their_hosts():
    records = Slurm(commands := Commands([JOB], [STEP]), accounting=True).read(2000).records
    [job] = records["jobs"]
    assert (job["job"], job["alias"], job["name"], job["uid"], job["start"], job["end"]) == (
        "8",
        "7_3",
        NAME,
        501,
        1000,
        None,
    )
    assert records["steps"] == [{"job": "8", "step": "0", "name": "python", "start": 1002, "end": None}]
    assert [(row["step"], row["host"]) for row in records["placements"]] == [
        ("extern", "m1"), ("extern", "n08"), ("extern", "n09"), ("0", "n08"), ("0", "n09"),
    ]  # fmt: skip
    assert len(commands.calls) == 3
    assert "PENDING" not in str(commands.calls)


def test_accounting_gives_exact_ends_and_what_no_poll_saw():
    commands, spans = Commands([JOB], [STEP]), SpanTracker(None)
    slurm = Slurm(commands, accounting=True)
    spans.news(slurm.read(2000), 2000)
    commands.steps = []
    commands.accounted = [
        ["8.0", "7_3.0", "COMPLETED", "1002", "2004", "", "", "", "n[08-09]", "python"],
        ["9", "9", "CANCELLED by 501", "2001", "2003", "ada", "501", "train", "m1", "brief"],
        ["10", "10", "PENDING", "Unknown", "Unknown", "ada", "501", "train", "None assigned", "queued"],
    ]
    news = spans.news(slurm.read(2015), 2015)
    assert [(row["job"], row["end"]) for row in news["steps"]] == [("8", 2004)]
    assert [(row["job"], row["state"], row["end"]) for row in news["jobs"]] == [("9", "CANCELLED", 2003)]


def test_without_accounting_a_step_ends_when_it_is_missed():
    commands, spans = Commands([JOB], [STEP], UnavailableError("accounting is disabled")), SpanTracker(None)
    slurm = Slurm(commands, accounting=True)
    spans.news(slurm.read(2000), 2000)
    commands.steps = []
    assert [row["end"] for row in spans.news(slurm.read(2015), 2015)["steps"]] == [2015]


def test_a_cut_listing_is_an_error_and_not_an_empty_cluster():
    with pytest.raises(UnavailableError, match="not in the format"):
        Slurm(Commands([JOB[:4]]), accounting=False).read(2000)
