"""`why --logs` with nvidia-smi's and ethtool's reports beside the log."""

from datetime import UTC

import pytest

from fabriclens.model.questions.queries import WhyQuery
from fabriclens.model.times import moment
from fabriclens.service.files.offline import why_from_files
from fabriclens.service.files.read import FileHints
from tests.correlator.scenes import roots
from tests.formats.reading import Read, written
from tests.support import T0

STEADY, SLOWING = [2] * 150, [2] * 70 + [4] * 40
BRAKED = {"clock": 345, "reason": "hw_power_brake_slowdown"}
HOT = {"clock": 600, "reason": "sw_thermal_slowdown"}
IDLE = {"clock": 210, "used": 0, "generation": 1, "reason": "gpu_idle"}
THROTTLED = [("gpu_throttle", "node01 GPU 0000:11:00")]


def why(folder, **hints):
    return why_from_files([folder], FileHints(zone=UTC, **hints), WhyQuery())


def log(folder, seconds=STEADY, hosts=("node01",), gpus=4, dated=True):
    """It ends at T0."""
    places = [(host, gpu) for host in hosts for gpu in range(gpus)]
    lines = [
        f"{host}:{100 + gpu}:200 [{gpu}] NCCL INFO ncclCommInitRank comm 0x1 rank {rank} "
        f"nranks {len(places)} cudaDev {gpu} nvmlDev {gpu} busId 1{gpu}000 commId 0x7 - Init START"
        for rank, (host, gpu) in enumerate(places)
    ]
    for n, took in enumerate(seconds, start=1):
        stamp = f" [{moment(T0 - sum(seconds[n:])):%Y-%m-%d %H:%M:%S}]" * dated
        lines.append(f"{stamp} iteration {n}/ 9000 | elapsed time per iteration (ms): {1000 * took:.1f} |")
    written(folder, "\n".join(lines) + "\n", "train.log")


def gpu_xml(index, minor=None, clock=1410, used=99, reason=None, generation=4, lanes=16, most=16):
    tag = f"clocks_event_reason_{reason}"
    return f"""<gpu id="00000000:1{index}:00.0">
<minor_number>{index if minor is None else minor}</minor_number>
<pci><pci_gpu_link_info><pcie_gen><current_link_gen>{generation}</current_link_gen></pcie_gen><link_widths>
<max_link_width>{most}x</max_link_width><current_link_width>{lanes}x</current_link_width></link_widths>
</pci_gpu_link_info></pci><clocks_event_reasons><{tag}>Active</{tag}></clocks_event_reasons>
<utilization><gpu_util>{used} %</gpu_util></utilization>
<clocks><sm_clock>{clock} MHz</sm_clock></clocks></gpu>"""


def snapshot(folder, *gpus, name="smi.xml", at_s=-60):
    body = "".join(gpu_xml(index, **gpu) for index, gpu in enumerate(gpus))
    top = f"<timestamp>{moment(T0 + at_s).ctime()}</timestamp><attached_gpus>{len(gpus)}</attached_gpus>"
    written(folder, f"<nvidia_smi_log>{top}{body}</nvidia_smi_log>", name)


def table(folder, slow, count=4):
    rows = (
        f"{moment(T0 - age):%Y/%m/%d %H:%M:%S}.000, {gpu}, 99 %, "
        f"{900 if gpu == slow and age < 160 else 1980}\n"
        for age in range(300, -1, -5)
        for gpu in range(count)
    )
    written(
        folder, "timestamp, index, utilization.gpu [%], clocks.current.sm [MHz]\n" + "".join(rows), "g.csv"
    )


def said(lines):
    return " ".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("at_s", "dated", "doubt"),
    [
        (-60, True, "no healthy time"),
        (-299, True, "no healthy time"),
        (900, True, "15 min after the log's last line"),
        (-30 * 86_400, False, "The log has no dates"),
    ],
)
def test_one_look_at_a_braked_gpu(tmp_path, at_s, dated, doubt):
    log(tmp_path, dated=dated)
    snapshot(tmp_path, {}, BRAKED, {}, {}, at_s=at_s)
    verdict = why(tmp_path)
    [finding] = verdict.findings
    assert (roots(verdict), finding.lost_s) == (THROTTLED, None)
    assert finding.confidence != "high"
    assert all(words in said(finding.evidence) for words in ("345 MHz", "power brake", "GPU 1"))
    assert doubt in said(verdict.blind_spots)
    assert "GPU" not in said(verdict.ruled_out)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 4])
def test_a_brake_on_all_gpus_is_one_finding(tmp_path, count):
    log(tmp_path, gpus=count)
    snapshot(tmp_path, *[BRAKED] * count)
    assert roots(why(tmp_path)) == [("gpu_throttle", "node01 GPU 0000:10:00")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "gpus",
    [
        [{}, IDLE, {}, {}],
        [IDLE] * 4,
        [{"clock": 900, "reason": "sw_power_cap"}] * 4,
        [{}, {"clock": 1000, "reason": "sw_power_cap"}, {}, {}],
        [{"lanes": 8}] * 4,
        [{}, {"lanes": 8, "most": 8}, {}, {}],
        [{}, {}, {}, {}, BRAKED | {"lanes": 1}],
    ],
)
def test_a_snapshot_without_a_fault_of_the_jobs_neither_blames_nor_clears(tmp_path, gpus):
    log(tmp_path)
    snapshot(tmp_path, *gpus)
    verdict = why(tmp_path)
    assert verdict.findings == []
    assert "GPUs:" not in said(verdict.ruled_out)


def test_a_snapshot_counts_beside_a_log_without_steps(tmp_path):
    log(tmp_path, seconds=[])
    snapshot(tmp_path, {}, BRAKED, {}, {})
    assert roots(why(tmp_path)) == THROTTLED


def test_a_snapshot_of_another_day_is_not_used(tmp_path):
    log(tmp_path)
    snapshot(tmp_path, {}, BRAKED, {}, {}, at_s=-2 * 86_400)
    verdict = why(tmp_path)
    assert verdict.findings == []
    assert "so it is not used" in said(verdict.blind_spots)


def test_a_brake_on_an_idle_gpu_is_no_finding_and_no_health(tmp_path):
    log(tmp_path)
    snapshot(tmp_path, IDLE, BRAKED | {"used": 0}, IDLE, IDLE, at_s=60)
    verdict = why(tmp_path)
    assert (verdict.status, verdict.findings) == ("unknown", [])
    assert "power brake" in verdict.summary


@pytest.mark.slow
@pytest.mark.parametrize(("at_s", "causes"), [(-60, []), (-250, ["unexplained"])])
def test_a_snapshot_accounts_only_for_the_slowdown_that_it_was_taken_in(tmp_path, at_s, causes):
    log(tmp_path, SLOWING)
    snapshot(tmp_path, {}, HOT, {}, {}, at_s=at_s)
    findings = {finding.cause: finding for finding in why(tmp_path).findings}
    assert sorted(findings) == ["gpu_throttle", *causes]
    assert findings["gpu_throttle"].lost_s == (None if causes else pytest.approx(80, abs=5))
    assert findings["gpu_throttle"].confidence == "medium"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hosts", "name", "found"),
    [
        (["node01", "node02"], "node01-smi.xml", THROTTLED),
        (["node01", "node02"], "smi.xml", []),
        (["node01"], "node07-smi.xml", []),
    ],
)
def test_a_snapshot_is_of_the_host_in_its_name(tmp_path, hosts, name, found):
    log(tmp_path, hosts=hosts)
    snapshot(tmp_path, {}, BRAKED, {}, {}, name=name)
    verdict = why(tmp_path)
    assert roots(verdict) == found
    assert found or name in said(verdict.blind_spots)


@pytest.mark.slow
@pytest.mark.parametrize("others", [{}, IDLE])
@pytest.mark.parametrize("lanes", [1, 8])
def test_a_narrow_link_busy_or_idle(tmp_path, others, lanes):
    log(tmp_path)
    snapshot(tmp_path, others, others | {"lanes": lanes}, others, others)
    verdict = why(tmp_path)
    assert roots(verdict) == [("pcie_degraded", "node01 GPU 0000:11:00")]
    assert verdict.findings[0].confidence == "medium"


def slurm(folder, gres):
    written(
        folder,
        f"JobId=5 JobName=t\n   UserId=u(1)\n   JobState=RUNNING\n   NodeList=node01\n   TRES=gres/gpu=2\n"
        f"   StartTime={moment(T0 - 300):%Y-%m-%dT%H:%M:%S} EndTime=Unknown\n"
        + f"     Nodes=node01 CPU_IDs=0-7 Mem=1 GRES=gpu:2(IDX:{gres})\n"
        * bool(gres),
        "job.txt",
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gres", "others", "found"),
    [("2-3", {}, THROTTLED), ("0-1", {}, []), ("0-1", IDLE, THROTTLED), ("", {}, []), ("", IDLE, THROTTLED)],
)
def test_slurms_gpus_are_the_device_files_unless_those_are_idle(tmp_path, gres, others, found):
    log(tmp_path, hosts=())
    slurm(tmp_path, gres)
    snapshot(tmp_path, {"minor": 2}, HOT | {"minor": 3}, others | {"minor": 0}, others | {"minor": 1})
    assert roots(why(tmp_path)) == found


@pytest.mark.slow
@pytest.mark.parametrize(("hosts", "place"), [(["node01"], "node01 GPU 0000:12:00"), ([], "its host GPU 2")])
def test_a_table_of_clocks_names_the_gpu_that_slowed_with_the_job(tmp_path, hosts, place):
    log(tmp_path, SLOWING, hosts)
    table(tmp_path, slow=2)
    verdict = why(tmp_path)
    assert (roots(verdict), verdict.lost_s) == ([("gpu_throttle", place)], pytest.approx(80, abs=5))


def test_a_table_of_more_busy_gpus_than_the_job_has_blames_none(tmp_path):
    log(tmp_path)
    table(tmp_path, slow=6, count=8)
    verdict = why(tmp_path)
    assert (verdict.status, verdict.findings) == ("unknown", [])
    assert "GPU 6 at 900 MHz" in verdict.summary


def readings(folder, apart_s, **grown):
    grown = {"rx_packets_phy": 10**7, "tx_packets_phy": 10**7, "rx_crc_errors_phy": 0} | grown
    for name, age_s, share in (("before", apart_s, 0), ("after", 0, 1)):
        (folder / name).mkdir()
        lines = "".join(f"     {counter}: {5000 + share * amount}\n" for counter, amount in grown.items())
        written(folder / name, f"NIC statistics:\n{lines}", "eth2.txt", age_s)


def test_two_readings_give_a_sample(tmp_path):
    readings(tmp_path, 60, rx_crc_errors_phy=7)
    assert Read(tmp_path).one("port_samples", "port", "interval_s", "rx_errors") == ("eth2", 60, 7)
    assert Read(tmp_path, port="p1").one("port_samples", "port") == "p1"


@pytest.mark.parametrize(("apart_s", "words"), [(0, "same file time"), (0.02, "same"), (7200, "2 h apart")])
def test_readings_without_a_usable_interval_tell_what_grew(tmp_path, apart_s, words):
    readings(tmp_path, apart_s, rx_crc_errors_phy=7)
    read = Read(tmp_path)
    assert "port_samples" not in read.records
    assert words in said(read.notes)
    assert "7 damaged frames" in said(read.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grown", "cause", "line"),
    [
        ({}, None, "node01 eth2 is clean"),
        ({"rx_crc_errors_phy": 3}, None, "only 3 damaged frames"),
        ({"tx_prio3_pause": 50_000, "tx_prio3_pause_duration": 1000}, None, "only 50,000 pause frames"),
        ({"rx_crc_errors_phy": 9000}, "link_errors", ""),
        ({"rx_discards_phy": 9000}, "link_errors", ""),
        ({"tx_prio3_pause": 50_000}, "pfc_storm", ""),
        ({"rx_crc_errors_phy": -1}, None, ""),
    ],
)
def test_a_link_is_judged_by_what_grew(tmp_path, grown, cause, line):
    log(tmp_path, hosts=["node01", "node02"])
    readings(tmp_path, 60, **grown)
    verdict = why(tmp_path, host="node01")
    assert roots(verdict) == ([(cause, "node01 eth2")] if cause else [])
    assert all(finding.confidence == "medium" for finding in verdict.findings)
    assert line in said(verdict.ruled_out) if line else "eth2" not in said(verdict.ruled_out)


@pytest.mark.slow
def test_a_job_on_one_host_does_not_suffer_from_its_link(tmp_path):
    log(tmp_path)
    readings(tmp_path, 60, rx_crc_errors_phy=9000)
    verdict = why(tmp_path)
    assert verdict.findings == []
    assert "9,000 damaged frames" in said(verdict.blind_spots)
