"""Which of a host's faults a job's end is put down to."""

from pathlib import Path

import pytest

from fabriclens.formats.signatures import signatures
from fabriclens.model.questions.queries import WhyQuery
from tests.correlator.scenes import VICTIM, crossing, hurt, roots, scene, why
from tests.support import T0, store

REBOOT = "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"
SWITCH = ("host_error", "0000:07:00", "nvswitch_fatal", "SXid (PCI:0000:07:00.0): 20034, Fatal")


@pytest.mark.parametrize(
    ("events", "places"),
    [
        (
            [("xid", "0000:01:00", "154", REBOOT), ("xid", "0000:02:00", "79", ""), SWITCH],
            ["n1 GPU 0000:02:00"],
        ),
        ([("xid", "0000:01:00", "74", ""), SWITCH], ["n1"]),
        ([("xid", "0000:01:00", "154", REBOOT)], ["n1"]),
        ([("host_error", "0000:01:00", "amdgpu_uncorrectable", "")], ["n1 GPU 0000:01:00"]),
        ([("gpu_fault", "GPU-2", "reset_required", "")], ["n1 GPU 0000:02:00"]),
        ([("gpu_fault", "0000:01:00", code, "") for code in ("remap_pending", "nvlink_errors")], []),
        ([("xid", "0000:01:00", "145", "RLW_RXPIPE Nonfatal XC0")], []),
    ],
)
def test_the_root_and_not_what_followed(backend, events, places):
    span, gpus = {"start": T0, "end": T0 + 100}, {f"GPU-{n}": f"0000:0{n}:00" for n in (1, 2)}
    store(
        backend,
        jobs=[span | {"job": "1", "state": "FAILED"}],
        placements=[span | {"job": "1", "step": "0", "host": "n1", "gpu": gpu} for gpu in gpus.values()],
        gpus=[{"host": "n1", "gpu": pci, "pci": pci, "uuid": uuid} for uuid, pci in gpus.items()],
        events=[
            {
                "ts": T0 + 90 + later_s,
                "device": "n1",
                "kind": kind,
                "component": part,
                "code": code,
                "text": text,
            }
            for later_s, (kind, part, code, text) in enumerate(events)
        ],
    )
    assert roots(backend.why("1", WhyQuery())) == [("gpu_fault", place) for place in places]


def test_the_manual_has_each_row_of_xids():
    page = (Path(__file__).parents[2] / "docs/sources/gpus.md").read_text()
    rows = {
        row.id: ", ".join(dict.fromkeys(it.split()[0] for it in row.xids)) for row in signatures().values()
    }
    assert [name for name, codes in rows.items() if codes and f"| {codes}" not in page] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("racks", "nics_are_idle", "cause"),
    [("aaaa", True, "unexplained"), ("aaaa", False, "link_errors"), ("aabb", True, "link_errors")],
)
def test_the_network_is_not_blamed_for_a_step_within_one_nvlink_domain(backend, racks, nics_are_idle, cause):
    base = scene()
    domains = {base.fabric.hosts[host]: rack for host, rack in zip(VICTIM.hosts, racks, strict=True)}
    store(backend, gpus=[{"host": host, "gpu": "0", "nvlink_domain": rack} for host, rack in domains.items()])

    def edit(kind, row):
        is_own = kind == "port_samples" and row["device"] in domains
        return row | {"tx_bytes": 1000} if is_own and nics_are_idle else row

    lossy = hurt(base, damage={crossing(base)[1]: 0.02})
    verdict = why(backend, lossy, without=("connections", "flow_samples"), edit=edit)
    assert [finding.cause for finding in verdict.findings] == [cause]
    assert any("NVLink domain" in spot for spot in verdict.blind_spots) == (cause == "unexplained")
    assert backend.why("1", WhyQuery(end=T0 + 280)).status == "healthy"
