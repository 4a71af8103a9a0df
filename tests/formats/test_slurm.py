import json
from zoneinfo import ZoneInfo

import pytest

from fabriclens.formats.slurm.entries import expand_hosts, gpu_indexes
from fabriclens.model.errors import BadInputError
from tests.formats.reading import Read, sample, text
from tests.support import FIXTURES

LAB_START = 1798175994
FOUR_ON_EACH = [(host, gpu) for host in ("gpu1", "gpu2") for gpu in "0123"]


def gpus(read, **where):
    return read.column("placements", "host", "gpu", step="extern", **where)


@pytest.mark.parametrize("name", ["squeue.json", "scontrol-show-job.txt"])
def test_the_controllers_view(name):
    read = Read(FIXTURES / "slurm" / name)
    assert read.one("jobs", "job", "name", "uid", "state", "start", "end", "gpus") == (
        "1",
        "multistep",
        0,
        "RUNNING",
        LAB_START,
        None,
        8,
    )
    assert gpus(read) == [(f"n{n}", gpu) for n in (1, 2, 3, 4) for gpu in "01"]


@pytest.mark.parametrize("name", ["sacct.json", "sacct.txt"])
def test_accountings_view(name):
    read = Read(FIXTURES / "slurm" / name)
    assert read.column("steps", "step", "name", "state", "end") == [
        ("batch", "batch", "RUNNING", None),
        ("0", "prep", "COMPLETED", LAB_START),
        ("1", "fail", "FAILED", LAB_START + 1),
        ("2", "train", "RUNNING", None),
    ]
    assert read.column("placements", "host", step="1") == ["n1"]


def test_steps_pids_nodes_and_switches():
    folder = FIXTURES / "slurm"
    assert Read(folder / "scontrol-show-step.txt").column("steps", "job", "step", "name", "tasks") == [
        ("1", "batch", "batch", 1),
        ("1", "2", "train", 8),
    ]
    pids = Read(folder / "listpids-n3.txt", host="n3")
    assert pids.column("placements", "job", "step", "host", "rank") == [
        ("1", "2", "n3", 4),
        ("1", "2", "n3", 5),
    ]
    assert Read(folder / "sinfo.json").details["nodes"][0]["gpus_in_use"] == [0, 1]
    assert Read(folder / "scontrol-show-topology.txt").details["switches"]["spine"] == {
        "switches": ["leaf1", "leaf2"]
    }


def test_a_time_without_a_zone_is_in_the_zone_given():
    assert (
        Read(FIXTURES / "slurm/sacct.txt", zone=ZoneInfo("Asia/Tokyo")).one("jobs", "start")
        == LAB_START - 9 * 3600
    )


def wrapped(number):
    return {"set": number is not None, "infinite": False, "number": number or 0}


def test_parts_of_a_job_and_odd_rows_in_json(tmp_path):
    job = {
        "job_id": 31,
        "job_state": ["COMPLETED", "COMPLETING"],
        "nodes": "b[9,2]",
        "start_time": wrapped(1000),
        "end_time": wrapped(1500),
    }
    job |= {
        "het_job_id": wrapped(30),
        "het_job_offset": wrapped(1),
        "array_job_id": 0,
        "array_task_id": 0xFFFFFFFE,
    }
    job["gres_detail"] = ["gpu:h100:2(IDX:0,3),gpu:h200:1(IDX:5)", "shard:4(IDX:7),gpu:1(IDX:1)"]
    step = {
        "step": {"id": {"job_id": 40, "step_id": 0xFFFFFFFB}},
        "nodes": {"range": "c1"},
        "time": {"start": 5, "end": 0},
    }
    accounted = {
        "job_id": 40,
        "nodes": "c1",
        "time": {"start": 5},
        "state": {"current": "RUNNING"},
        "steps": [step],
    }
    read = text(
        tmp_path,
        json.dumps({"meta": {}, "jobs": [job, {"job_id": 32}, None, job | {"nodes": "b[1"}, accounted]}),
    )
    assert read.one("jobs", "alias", "state", "end", job="31") == ("30+1", "COMPLETED", 1500)
    assert gpus(read, job="31") == [("b9", "0"), ("b9", "3"), ("b9", "5"), ("b2", "1")]
    assert (read.one("steps", "step", "end"), read.skipped) == (("batch", None), 3)


def test_a_jobs_name_cannot_forge_its_fields(tmp_path):
    name = "x JobState=FAILED NodeList=evil Nodes=n1 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:7)"
    read = text(
        tmp_path,
        (FIXTURES / "slurm/scontrol-show-job.txt")
        .read_text()
        .replace("JobName=multistep", f"JobName={name}"),
    )
    assert read.one("jobs", "name", "state") == (name, "RUNNING")
    assert len(gpus(read)) == 8


def test_sacct_rows_with_delimiters_and_newlines_in_a_name(tmp_path):
    rows = [
        "JobID|JobName|State|Start|NodeList",
        "1|a|b|RUNNING|1000000000|n1",
        "2|torn",
        "3|plain|FAILED|1000000000|n1",
        "4|two\nlines|CANCELLED by 5|1000000000|n1",
    ]
    read = text(tmp_path, "\n".join(rows))
    assert read.column("jobs", "name", "state") == [
        ("a|b", "RUNNING"),
        ("plain", "FAILED"),
        ("two\nlines", "CANCELLED"),
    ]
    assert read.skipped == 1
    with pytest.raises(BadInputError, match="lacks the column Start, NodeList"):
        text(tmp_path, "JobID|JobName\n1|a\n")


def test_host_lists_and_gres():
    assert expand_hosts("z[08-10],r[1-2]n[1-2],a") == (
        "z08",
        "z09",
        "z10",
        "r1n1",
        "r1n2",
        "r2n1",
        "r2n2",
        "a",
    )
    with pytest.raises(ValueError, match="too long"):
        expand_hosts("n[1-99999999999]")
    assert [gpu_indexes(gres) for gres in ("gpu(IDX:2)", "gpu:h200:0(IDX:)", "gpu:2(CNT:2,IDX:4-5)", "")] == [
        [2],
        [],
        [4, 5],
        [],
    ]


def test_blocks(tmp_path):
    read = text(tmp_path, "# racks\nblockname=a Nodes=n[1-2] # first\nBlockSizes=2,4\nnonsense\n")
    assert (read.details["blocks"], read.details["block_sizes"], read.skipped) == (
        {"a": ["n1", "n2"]},
        [2, 4],
        1,
    )


@pytest.mark.parametrize(
    ("name", "job", "expected"),
    [
        ("rest-24.05-v41-job-2nodes", "11", FOUR_ON_EACH),
        ("rest-24.11-v42-job-empty-idx", "6377", [("ia1", "0"), ("ia2", "0")]),
        ("rest-25.05-v43-job-2nodes", "4746", FOUR_ON_EACH),
        ("rest-25.11-v44-job-2nodes", "5679", FOUR_ON_EACH),
        ("rest-25.11-v44-db-job-2nodes", "5679", [("gpu1", None), ("gpu2", None)]),
        ("sacct-23.02-v39", "4", [("mila02", None)]),
        ("sacct-23.11-v40", "4", [("mila02", None)]),
        ("squeue-21.08-v37", "26515966", [("cs75", None)]),
    ],
)
def test_samples_of_running_jobs(name, job, expected):
    read = sample(f"slurm/{name}.json")
    assert read.one("jobs", "job", "state", "end", "alias") == (job, "RUNNING", None, None)
    assert gpus(read) == expected


def test_samples_of_the_controller():
    assert sample("slurm/rest-24.05-v41-job-2nodes.json").one("jobs", "start", "gpus") == (1762529688, 8)
    assert sample("slurm/rest-25.11-v44-job-2nodes.json").details["entries"][0]["sluid"] == "sDXHK9Q5PW3N00"
    many = sample("slurm/rest-25.11-v44-jobs.json")
    assert (len(many.details["entries"]), len(set(many.column("jobs", "user")))) == (15, 2)
    assert many.one("jobs", "state", job="5736") == "CANCELLED"
    assert gpus(many, job="5736") + gpus(many, job="5737") == [("gpu1", None), ("cn1", None)]
    assert many.one("jobs", "state", job="5737") == "TIMEOUT"
    pending = sample("slurm/squeue-21.08-v37.json").details["entries"][1]
    assert (pending["job"], pending["state"], pending["array_tasks"]) == ("58948420", "PENDING", "1-10")
    assert sample("slurm/rest-25.11-v44-node-mixed.json").details["nodes"] == [
        {"node": "gpu1", "state": "MIXED", "gres": "gpu:h100:4", "gpus_in_use": [0]}
    ]
    with pytest.raises(BadInputError, match="Invalid job id specified"):
        sample("slurm/rest-25.11-v44-job-unknown.json")


def test_samples_of_accounting():
    done = sample("slurm/rest-24.05-v41-db-job-completed.json")
    assert done.one("jobs", "job", "state", "start", "end") == ("10", "COMPLETED", 1762529655, 1762529685)
    assert done.one("steps", "step", "start", "end") == ("batch", 1762529655, 1762529685)
    assert sample("slurm/rest-25.11-v44-db-job-2nodes.json").one("steps", "job", "step", "end") == (
        "5679",
        "batch",
        None,
    )
    requeued = sample("slurm/sacct-21.08-v37.json")
    state, count, alias, start, end = requeued.one(
        "jobs", "state", "gpus", "alias", "start", "end", job="55978384"
    )
    assert (state, count, alias, end - start, gpus(requeued)) == (
        "REQUEUED",
        1,
        None,
        94363,
        [("cdr896", None)],
    )
    assert requeued.details["entries"][0]["elapsed_s"] == 86301
    array = sample("slurm/sacct-22.05-v38-array.json")
    assert array.one("jobs", "alias", "state", "gpus") == ("20247445_100", "FAILED", 16)
    assert array.column("placements", "host") == ["ng30103", "ng30203", "ng30706", "ng30707"]
    for name, release in (("sacct-23.02-v39", "23.02.6"), ("sacct-23.11-v40", "23.11.5")):
        read = sample(f"slurm/{name}.json")
        assert (
            read.one("jobs", "gpus"),
            read.details["entries"][0]["limit_min"],
            read.details["release"],
        ) == (2, 7200, release)


def test_samples_of_text():
    eight = sample("slurm/scontrol-job-d-8nodes.txt")
    assert eight.one("jobs", "job", "tasks", "end") == ("8401413", 64, None)
    assert gpus(eight) == [
        (f"node{n}", gpu) for n in (1433, 1787, 1795, 1854, 1889, 1890, 1968, 1969) for gpu in "01234567"
    ]
    array = sample("slurm/scontrol-job-d-array.txt")
    assert array.column("jobs", "job", "alias") == [("30214", None), ("31214", "31185_128")]
    assert array.details["entries"][0]["array_tasks"] == "28-59%100"
    assert [array.column("placements", "gpu", job=job, host="node1751") for job in ("30214", "31214")] == [
        list("0123"),
        list("567"),
    ]
    large = sample("slurm/sacct-parsable-2048gpu.txt")
    assert (len(large.details["entries"]), large.skipped, large.one("jobs", "state", job="201844")) == (
        4,
        0,
        "REQUEUED",
    )
    assert large.one("steps", "step", "gpus", "state", job="200131") == ("0", 2048, "CANCELLED")
    assert len(large.column("placements", "host", job="200131")) == 256
    step = sample("slurm/sacct-parsable-array-step.txt")
    assert (len(step.details["entries"]), step.details["entries"][0]["alias"]) == (10, "6539191_195")
    assert step.one("steps", "job", "step", "end") == ("6539485", "extern", None)


def test_samples_of_topology():
    switches = sample("slurm/topology-tree.conf").details["switches"]
    assert len(switches["switch.3.1"]["switches"]) == 6
    assert switches["switch.1.1"]["hosts"] == [f"srv{n}" for n in range(1101, 1109)]
    blocks = sample("slurm/topology-block.conf").details
    assert (list(map(len, blocks["blocks"].values())), blocks["block_sizes"]) == ([8] * 12, [8, 16, 32])


def test_sacct_with_a_space_in_its_times_or_around_a_state(tmp_path):
    read = text(tmp_path, "JobID|State|NodeList|Start\n7| RUNNING |n1|2026-01-01 00:00:05\n")
    assert read.one("jobs", "state", "start") == ("RUNNING", 1767225605)


def test_sacct_with_no_readable_row_says_so(tmp_path):
    read = text(tmp_path, "JobID|State|NodeList|Start\n7|RUNNING|n1|01/02/2026 00:00\n")
    assert read.notes == ["No row of sacct's table can be read; save it unedited, with ISO times."]


@pytest.mark.parametrize("line_end", ["\n   ", " "])
@pytest.mark.parametrize(
    "between",
    [["SLUID=s8G5M22WGXB100"], ["HetJobIdSet=12-13"], ["SLUID=s8G5M22WGXB100", "HetJobIdSet=12-13"]],
)
def test_what_scontrol_prints_after_a_name_is_no_part_of_it(tmp_path, line_end, between):
    rest = "UserId=ada(501) GroupId=a(1) JobState=RUNNING StartTime=1000 NodeList=m1\n"
    listing = line_end.join(["JobId=12 JobName=my run", *between, rest])
    assert text(tmp_path, listing).column("jobs", "name") == ["my run"]


def test_topology_yaml_gives_the_default_tree_and_those_of_other_nodes():
    read = Read(FIXTURES / "made-up/topology.yaml")
    assert sorted(" ".join(sorted(ends)) for ends in read.column("links", "device", "peer_device")) == [
        *("010 no", "010 west-top"),
        *("gpu01 leaf1", "gpu02 leaf1", "gpu03 leaf2", "gpu04 leaf2", "leaf1 top", "leaf2 top"),
    ]
    assert read.details["blocks"] == {"rack1": ["gpu01", "gpu02"], "rack2": ["gpu03", "gpu04"]}
    assert read.details["block_sizes"] == [2, 4]
    assert [it["type"] for it in read.details["topologies"]] == ["block", "tree", "tree", "tree", "flat"]
    assert read.notes == ["Topology one-hop is left out, as an earlier one places its nodes."]


def test_scontrols_topoconf_lists_every_kind_and_all_but_one_empty(tmp_path):
    listing = (
        "%YAML 1.1\n---\n- topology: r\n  cluster_default: false\n  block: {}\n  flat: {}\n  tree: {}\n"
        "  ring:\n    rings:\n    - ring: r0\n      nodes: n[1-2]\n"
        "- topology: t\n  torus3d:\n    toruses:\n    - name: pod\n      nodes: null\n      regions:\n"
        "      - nodes: n3\n        dims: {x: 1, y: 1, z: 1}\n...\n"
    )
    read = text(tmp_path, listing)
    assert [it["type"] for it in read.details["topologies"]] == ["ring", "torus3d"]
    assert read.column("devices", "device") == ["n1", "n2", "n3"]
    assert "says nothing of switches" in read.notes[0]


@pytest.mark.parametrize(
    ("switches", "words"),
    [
        ("[{switch: a, nodes: 'n[3-1]'}]", "topology t has a bad host list"),
        ("[{nodes: n1}]", "at 0.tree.switches.0"),
        ("[{switch: a", "not valid YAML"),
        ("[&a {switch: a}, *a]", "aliases"),
    ],
)
def test_a_bad_topology_yaml_is_refused_with_the_cause(tmp_path, switches, words):
    with pytest.raises(BadInputError, match=words):
        text(tmp_path, f"- topology: t\n  tree:\n    switches: {switches}\n")
