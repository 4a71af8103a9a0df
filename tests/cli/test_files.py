"""The commands that read other programs' files, as a user runs them."""

import json

import pytest

from tests.formats.nccl_lines import job, line
from tests.formats.reading import written
from tests.support import FIXTURES, answered, refused, serving


def test_inspect_keeps_to_the_contract_and_prints_text_as_text(tmp_path):
    log = written(tmp_path, job() + line(0, "NET/IB : mlx5_0:1 Got async event : \x1b]0;title\x07", "WARN"))
    found = json.loads(answered("inspect", log, FIXTURES / "slurm/sacct.txt", "--json"))
    assert (found["format"], len(found["records"]["connections"]), found["skipped"]) == (
        "nccl-log+slurm-sacct",
        2,
        0,
    )
    shown = answered("inspect", log)
    assert "placements: 2 records" in shown
    assert "\x1b" not in shown


@pytest.mark.slow
def test_why_takes_several_paths_and_a_name():
    dumps = sorted((FIXTURES / "hang").iterdir())
    assert answered("why", "4242", "--logs", *dumps).startswith(
        "Job 4242 has been hung since 05:18:08 UTC because of a stalled rank (rank 2)."
    )


@pytest.mark.slow
def test_an_imported_log_gives_verdicts_flows_and_a_checkup_through_a_server(tmp_path):
    log = written(tmp_path, job("IB/1") + line(1, "NET/IB: Dev 1 Port 1 qpn 813 mtu 5"), "slurm-9.out")
    with serving("--data", tmp_path / "data") as url:
        assert "2 placements" in answered("import", log, "--server", url)
        assert "slow transport" in answered("why", "9", "--server", url)
        assert answered("flows", "9", "--server", url).splitlines()[1].split()[:5] == [
            "0",
            "1",
            "n1",
            "mlx5_4",
            "813",
        ]
        assert "host counters" in answered("doctor", "--server", url)


@pytest.mark.slow
def test_each_mistake_gets_one_clear_line(tmp_path):
    log = written(tmp_path, "hello")
    for arguments, words in (
        (("inspect", log), "not a format that fabriclens reads"),
        (("inspect", log, "--timezone", "Mars"), "not a known zone"),
        (("inspect", log, "--pattern", "("), "not a regular expression"),
        (("why", "--logs", FIXTURES / "hang", "missing.log"), "missing.log: no such file"),
        (("why", "1", "2"), "name one job"),
        (("record",), "name one of your running jobs"),
    ):
        assert words in refused(*arguments)


@pytest.mark.slow
def test_topology_from_files_and_through_a_server(tmp_path):
    plan = tmp_path / "plan.csv"
    plan.write_text("device,port,peer_device,peer_port\nleaf00,1,\x1b[2J\x1bcnode9,mlx5_0\n")
    files = (FIXTURES / "ib/ibnetdiscover.txt", plan)
    text = answered("topology", *files)
    assert text.startswith("16 hosts; 6 switches in 2 tiers (4 + 2); 24 links.")
    # Codes for colour and the cursor are dropped on reading. Any other is shown, and never obeyed.
    assert "it goes to node0000 mlx5_0; the plan says \\x1bcnode9 mlx5_0" in text
    assert "\x1b" not in text
    with serving("--data", tmp_path / "data") as url:
        assert "no cables are known" in refused("topology", "--server", url)
        answered("import", *files, "--server", url)
        assert answered("topology", "--server", url) == text
