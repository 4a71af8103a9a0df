import os
from contextlib import closing

import pytest

from fabriclens.collectors.runtime.sender import Sender
from fabriclens.collectors.runtime.spool import Spool
from fabriclens.model.answers.reports import Receipt, Rejection
from fabriclens.model.errors import BusyError, TooLargeError, UnavailableError, UnknownCallerError


class Server:
    def __init__(self):
        self.received, self.refuse = [], lambda rows, backlog: None

    def send(self, records, backlog=False):
        rows = [row for own in records.values() for row in own]
        if error := self.refuse(rows, backlog):
            raise error
        self.received += [row.get("ts", row.get("job")) for row in rows if "bad" not in row]
        return Receipt(rejected=[Rejection(kind="k", row=0, error="no host") for row in rows if "bad" in row])


def samples(*times):
    return {"host_samples": [{"ts": ts, "host": os.urandom(50).hex()} for ts in times]}


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def sender(server, tmp_path):
    with closing(Spool(tmp_path / "spool", 100_000)) as spool:
        yield Sender(server, spool=spool)


def fail(server, sender, error):
    server.refuse = lambda *_: error
    with pytest.raises(type(error)):
        sender.flush()
    server.refuse = lambda *_: None


@pytest.mark.parametrize("error", [UnavailableError(), BusyError(), UnknownCallerError()])
def test_records_outlast_any_refusal_that_is_not_their_fault(server, sender, error):
    sender.add(samples(1))
    fail(server, sender, error)
    sender.flush()
    sender.flush()
    assert (server.received, sender.outcome.state) == ([1], "works")


def test_a_restart_sends_what_a_kill_left_but_for_the_torn_end(server, tmp_path):
    with closing(Spool(tmp_path, 10**6)) as spool:
        for ts in (1, 2, 3):
            spool.append(samples(ts))
    [file] = tmp_path.glob("*.gz")
    file.write_bytes(file.read_bytes()[:-30])
    with closing(Spool(tmp_path, 10**6)) as spool:
        sender = Sender(server, spool=spool)
        sender.add(samples(4))
        sender.flush()
    assert server.received == [4, 1, 2]
    assert not list(tmp_path.glob("*.gz"))


def test_a_full_spool_drops_the_oldest_samples_and_says_how_many(server, sender, tmp_path):
    sender.add({"jobs": [{"job": "ended"}]})
    for first in range(0, 5000, 10):
        sender.add(samples(*range(first, first + 10)))
    assert 90_000 < sum(file.stat().st_size for file in (tmp_path / "spool").iterdir()) <= 100_000
    sender.flush()
    dropped = 5001 - len(server.received)
    assert server.received == ["ended", *range(dropped, 5000)]
    assert f"the {dropped:,} oldest records were dropped" in sender.outcome.text


def test_the_present_goes_on_while_the_server_puts_the_backlog_off(server, sender):
    sender.add(samples(1))
    fail(server, sender, UnavailableError())
    server.refuse = lambda _, backlog: backlog and BusyError()
    sender.flush()
    sender.add(samples(2))
    sender.flush()
    assert server.received == [2]
    server.refuse = lambda *_: None
    sender.flush()
    assert server.received == [2, 1]


def test_a_bad_record_is_reported_and_blocks_no_other(server, sender):
    server.refuse = lambda rows, _: any("huge" in row for row in rows) and TooLargeError("too large")
    rows = [{"ts": 1}, {"ts": 2, "host": "\udcff"}, {"ts": 3, "huge": 1}, {"ts": 4, "bad": 1}, {"ts": 5}]
    sender.add({"host_samples": rows})
    sender.flush()
    assert server.received == [1, 5]
    assert sender.outcome.text == "3 bad records were left out; the last: in k, no host."


def test_a_file_that_the_server_fails_on_blocks_no_other(server, sender):
    server.refuse = lambda rows, _: any("job" in row for row in rows) and UnavailableError()
    sender.add({"jobs": [{"job": "poison"}], **samples(1)})
    for _ in range(2):
        with pytest.raises(UnavailableError):
            sender.flush()
    assert server.received == [1]


def test_records_wait_in_memory_while_the_spool_cannot_be_written(server, sender, tmp_path):
    (tmp_path / "spool").rename(tmp_path / "gone")
    sender.add(samples(1))
    assert "records wait in memory" in sender.outcome.text
    sender.flush()
    assert server.received == [1]


def test_two_processes_never_share_a_spool(tmp_path):
    with closing(Spool(tmp_path / "s", 1)) as one, closing(Spool(tmp_path / "s", 1)) as other:
        assert one.folder != other.folder
