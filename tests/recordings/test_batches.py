import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fabriclens.model.records import KINDS
from fabriclens.recordings.batches import check_body, check_rows
from fabriclens.recordings.values import convert

SAMPLE = {"ts": 1000.5, "interval_s": 10, "device": "leaf1", "port": "swp1"}
ANY_VALUE = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=8),
    st.lists(st.integers(), max_size=1),
    st.sampled_from(["1", " 2 ", "1e3", "0x10", "2.5", "", "nan", "-0", "2026-01-01T00:00:00Z"]),
)  # fmt: skip


def test_absent_is_not_zero():
    [row] = check_rows(
        KINDS["port_samples"], [SAMPLE | {"tx_bytes": 0, "rx_bytes": "", "gbps": None}]
    ).batch.records()
    assert row == SAMPLE | {"tx_bytes": 0, "cluster": "default"}


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"tx_bytes": -1}, "tx_bytes -1 is negative"),
        ({"tx_bytes": "many"}, "tx_bytes 'many' is not a number"),
        ({"tx_bytes": 2**64}, "is too large"),
        ({"tx_bytes": True}, "is not a number"),
        ({"interval_s": 0}, "interval_s 0 must be above 0"),
        ({"gbps": float("inf")}, "is not a number"),
        ({"device": " "}, "device is required"),
        ({"port": ["a"]}, "is not text"),
        ({"ts": 1.8e12}, "Unix times are in seconds"),
    ],
)
def test_one_bad_row_is_named_and_the_others_are_kept(change, error):
    checked = check_rows(KINDS["port_samples"], [SAMPLE, SAMPLE | change, SAMPLE | {"tx_bytes": 2**62 + 1}])
    assert list(checked.errors) == [1]
    assert error in checked.errors[1]
    assert checked.batch.table["tx_bytes"].to_pylist() == [None, 2**62 + 1]


def test_a_body_reports_what_it_cannot_take():
    _, receipt = check_body(
        {
            "jobs": [{"job": 7, "start": 5, "colour": "red"}, "x", {"job": "8", "start": 5, "end": 4}],
            "gpu_samples": [{"ts": 1, "host": "a", "gpu": 0, "utilization": 97}],
            "devices": [{"device": "a", "role": "Switch"}, {"device": "b", "role": "router"}],
            "steps": {},
            "weather": [],
        }
    )
    assert receipt.accepted == {"jobs": 1, "gpu_samples": 0, "devices": 1}
    assert receipt.skipped == ["jobs.colour", "weather"]
    assert [(r.kind, r.row, r.error) for r in receipt.rejected] == [
        ("jobs", 1, "is not an object"),
        ("jobs", 2, "end is before start"),
        ("gpu_samples", 0, "utilization 97 is above 1; it is a share, not a percentage"),
        ("devices", 1, "role 'router' is not one of host, switch"),
        ("steps", 0, "expected a list of records"),
    ]


@given(st.sampled_from(["ts", "job", "duration_s", "rank"]), ANY_VALUE, st.lists(ANY_VALUE, max_size=3))
def test_a_value_reads_the_same_whatever_its_neighbours(name, value, others):
    column = KINDS["iterations"].columns[name]
    (alone, errors_alone), (among, errors_among) = convert(column, [value]), convert(column, [value, *others])
    assert (0 in errors_alone) == (0 in errors_among)
    assert 0 in errors_alone or alone[0].as_py() == among[0].as_py()


def test_typed_columns_from_parquet():
    columns = KINDS["iterations"].columns
    assert convert(columns["ts"], pa.array([1_500_000_001], pa.timestamp("us", "UTC")))[0].to_pylist() == [
        1_500_000_001
    ]
    assert "no time zone" in convert(columns["ts"], pa.array([1], pa.timestamp("s")))[1][0]
    assert convert(columns["rank"], pa.array([3.0, float("nan")]))[0].to_pylist() == [3, None]
    assert convert(columns["job"], pa.array(["a"]).dictionary_encode())[0].to_pylist() == ["a"]
