"""The links that a job uses, and how each is known."""

import numpy as np

from fabriclens.correlator.diagnosis.verdict import longest_steps, scope
from fabriclens.correlator.jobs.lifetime import recorded_life
from fabriclens.correlator.jobs.runs import find_run
from fabriclens.correlator.telemetry.link_traffic import SAMPLES_TO_CONFIRM, unseen_rules_out
from fabriclens.correlator.topology.graph import Port
from fabriclens.correlator.window import StepWindow
from fabriclens.model import units
from fabriclens.model.answers.reports import JobPath, PathLink
from fabriclens.model.answers.verdict import Basis
from fabriclens.model.questions.queries import RunQuery
from fabriclens.model.times import moment
from fabriclens.store.engines.base import Engine


def job_path(engine: Engine, reference: str, query: RunQuery) -> JobPath:
    run, step = find_run(engine, reference, query)
    cluster, focus, placements = scope(engine, run, step, query, recorded_life(engine, run))
    path = JobPath(job=run.job, cluster=run.cluster, run_start=moment(run.start), links=[])
    for placement in longest_steps(placements, focus):
        window = StepWindow(cluster, placement, focus)
        path.links += step_links(window)
        cabled = {nic.device for nic in window.nics if nic in window.topology.peers}
        if len(placement.hosts) < 2:
            hosts = units.count(len(placement.hosts), "known host")
            path.blind_spots.append(f"Step {placement.step} ran on {hosts}.")
        elif window.placement.over_nvlink:
            path.blind_spots.append(f"Step {placement.step} stayed within one NVLink domain.")
        elif uncabled := sorted(set(placement.hosts) - cabled):
            path.blind_spots.append(f"The cabling of {units.listing(uncabled)} is not known.")
    if any(link.basis == "possible" for link in path.links):
        path.blind_spots.append(
            "Possible links are equal-cost guesses; sFlow or the switches' routes would settle them."
        )
    return path


def step_links(window: StepWindow) -> list[PathLink]:
    topology, traffic = window.topology, window.traffic
    during = window.grid.cover([window.focus]) > 0
    exposure = traffic.exposure(during, every_epoch=True)
    devices = tuple(sorted({end.device for port in exposure.shares for end in topology.cable(port)}))
    samples = traffic.samples_by_link(window.placement, devices, during)
    seen = {port for port, number in samples.items() if number >= SAMPLES_TO_CONFIRM}
    links, used = [], {*exposure.shares, *seen} & topology.peers.keys()
    for port in sorted(used, key=lambda port: _hop(window, port)):
        basis: Basis = "seen" if port in seen else "routed" if port in exposure.certain else "possible"
        if basis != "possible" or not unseen_rules_out(port, samples, exposure, topology):
            peer, share = topology.peers[port], float(np.round(exposure.shares.get(port, 0), 5))
            links.append(
                PathLink(
                    step=window.placement.step,
                    device=port.device,
                    port=port.name,
                    peer_device=peer.device,
                    peer_port=peer.name,
                    basis=basis,
                    share=share,
                )
            )
    return links


def _hop(window: StepWindow, port: Port) -> tuple[bool, int, Port]:
    """Up the tiers, then down."""
    here, there = (window.topology.tiers.get(end.device, 0) for end in (port, window.topology.peers[port]))
    return there < here, -here if there < here else here, port
