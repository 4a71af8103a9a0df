"""The tables of nccl-tests, judged against each other."""

from tests.correlator.training.runs import why_of
from tests.formats.reading import written


def table(folder, hosts, gbs):
    """An all-reduce between two hosts, with a bus bandwidth for each size from 64 MiB upwards."""
    lines = ["# nThread 1 nGpus 1 minBytes 67108864 maxBytes 268435456 step: 2(factor) iters: 20"]
    lines += [
        f"#  Rank  {rank} Group  0 Pid   4242 on {host} device  0 [0x1b] NVIDIA H100 80GB HBM3"
        for rank, host in enumerate(hosts)
    ]
    for doublings, speed in enumerate(gbs):
        size = 1 << 26 + doublings
        result = f"{size / speed / 1000:9.1f} {speed:7.2f} {speed:7.2f}      0"
        lines.append(f"{size:12} {size // 4:12}     float     sum      -1 {result} {result}")
    lines += ["# Out of bounds values : 0 OK", f"# Avg bus bandwidth    : {sum(gbs) / len(gbs):.4f}"]
    return written(folder, "\n".join(lines) + "\n", f"{'-'.join(hosts)}.log")


def test_the_host_that_is_in_each_slow_run_is_named(tmp_path):
    speeds = {("n0", "n1"): 48, ("n1", "n2"): 24, ("n2", "n3"): 24, ("n3", "n0"): 48}
    verdict = why_of(*(table(tmp_path, hosts, [gbs] * 3) for hosts, gbs in speeds.items()))
    [finding] = verdict.findings
    assert (finding.cause, finding.location.device, finding.confidence) == ("low_bandwidth", "n2", "high")
    assert finding.evidence[0] == "2 runs with n2 reached 24 GB/s, below the 48 GB/s of the others"


def test_a_bandwidth_that_falls_as_messages_grow_needs_no_other_run(tmp_path):
    [finding] = why_of(table(tmp_path, ("n0", "n1"), [48, 30, 12])).findings
    assert (finding.cause, finding.location) == ("low_bandwidth", None)
    assert finding.title == "a bus bandwidth that falls from 48 to 12 GB/s"
