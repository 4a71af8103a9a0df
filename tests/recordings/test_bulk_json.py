import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabriclens.recordings.batches import check_body
from fabriclens.recordings.bulk_json import read_faultless

PORT = {"ts": 1780000200.25, "interval_s": 10, "device": " leaf1 ", "port": "swp1", "tx_bytes": 2**62 + 1}
EVENT = {"ts": 1780000200, "device": "2024-01-01", "kind": "xid", "text": "ü \u0000 \n"}
ODD = [
    "},{",
    '}],"jobs":[{',
    "",
    " ",
    "nan",
    "7",
    "0x10",
    True,
    None,
    -1,
    1.5,
    1e30,
    2**63,
    2**53 + 1,
    [],
    {},
]


def as_checked(body):
    batches, receipt = check_body(orjson.loads(body))
    return None if receipt.rejected or receipt.skipped else [batch.table for batch in batches]


def test_it_gives_what_the_careful_reader_does():
    body = orjson.dumps({"port_samples": [PORT, PORT | {"port": "swp2", "gbps": None}], "events": [EVENT]})
    assert [batch.table for batch in read_faultless(bytearray(body))] == as_checked(body)


@given(st.dictionaries(st.sampled_from([*PORT, "gbps", "cluster", "typo"]), st.sampled_from(ODD), max_size=2))
def test_it_never_takes_a_value_differently(changes):
    body = orjson.dumps({"port_samples": [PORT, PORT | changes, PORT]})
    batches = read_faultless(body)
    assert batches is None or [batch.table for batch in batches] == as_checked(body)


@pytest.mark.parametrize(
    "body",
    [
        b'{"events":[ROW],"events":[ROW]}',
        b'{"events":[ROW],"later_kind":[ROW]}',
        b'{"events":[ROW,null,ROW]}',
        b'{"events":[ROWROW]}',
        b'{"events":[ROW\nROW]}',
        b'{"events":[ROW,]}',
        b'{"events":[ROW,{"ts":1]}',
        b'{"x":1,"events":[ROW]}',
        b'{"events":[{"ts":1,"device":"\xff","kind":"xid"}]}',
        b"{]}",
    ],
)
def test_anything_odd_is_left_to_the_careful_reader(body):
    assert not read_faultless(body.replace(b"ROW", orjson.dumps(EVENT)))
