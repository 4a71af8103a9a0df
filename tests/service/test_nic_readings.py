"""`why --logs` with two readings of a NIC's totals beside the log."""

import pytest

from tests.correlator.scenes import roots
from tests.formats.reading import written
from tests.service.test_snapshots import log, why

EFA = {"tx_bytes": 8 * 10**10, "rx_bytes": 8 * 10**10, "tx_pkts": 10**7, "rx_pkts": 10**5, "recv_wrs": 10**5}


def judged(folder, printed):
    log(folder, hosts=["node01", "node02"])
    for name, age_s, share in (("before", 60, 0), ("after", 0, 1)):
        (folder / name).mkdir()
        written(folder / name, printed(share), "eth2.txt", age_s)
    return why(folder, host="node01")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grown", "is_faulty", "words"),
    [
        ({"rx_drops": 50, "retrans_pkts": 300}, False, "only 50 discards on receiving, 300 retransmits"),
        ({"retrans_pkts": 10**5, "unresponsive_remote_events": 9}, True, "retransmits, 9 unresponsive peers"),
    ],
    ids=["a little loss is usual", "much is not"],
)
def test_efa_is_judged_by_rdma_statistic(tmp_path, grown, is_faulty, words):
    def printed(share):
        return "link rdmap79s0/1 " + " ".join(f"{name} {7 + share * n}" for name, n in (EFA | grown).items())

    verdict = judged(tmp_path, printed)
    assert roots(verdict) == [("link_errors", "node01 rdmap79s0")] * is_faulty
    assert words in " ".join(verdict.findings[0].evidence if is_faulty else verdict.ruled_out)


@pytest.mark.slow
def test_pauses_without_the_traffic_neither_accuse_nor_clear(tmp_path):
    verdict = judged(tmp_path, lambda share: f"     tx_prio3_pause: {900 * share}\n")
    assert (verdict.findings, "eth2" in " ".join(verdict.ruled_out)) == ([], False)
    assert "900 pause frames sent" in " ".join(verdict.blind_spots)
