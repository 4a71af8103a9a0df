"""Join a job's queue pairs into flows.

A queue pair knows its peer's number and not its address, and every NIC hands out the same numbers.
"""

from collections.abc import Iterable
from typing import Literal

from fabriclens.correlator.diagnosis.verdict import scope
from fabriclens.correlator.jobs.lifetime import recorded_life
from fabriclens.correlator.jobs.runs import find_run
from fabriclens.model import units
from fabriclens.model.answers.reports import Flow, FlowEnd, JobFlows
from fabriclens.model.grouping import grouped
from fabriclens.model.questions.queries import RunQuery
from fabriclens.model.times import moment
from fabriclens.store.engines.base import Engine
from fabriclens.store.queries.facts import Fact, read_facts
from fabriclens.store.queries.flows import read_qp_totals

MAX_CANDIDATES = 8  # listed for an ambiguous match
Match = Literal["certain", "inferred", "ambiguous", "unknown"]


def udp_source_port(qp: int, peer_qp: int) -> int:
    """As Linux derives it for a RoCEv2 queue pair without a flow label."""
    label = qp * peer_qp
    label ^= label >> 20
    label = (label ^ label >> 40) & 0xFFFFF
    return (label & 0x3FFF) ^ (label >> 14) | 0xC000


def job_flows(engine: Engine, reference: str, query: RunQuery) -> JobFlows:
    run, step = find_run(engine, reference, query)
    _, (start, end), steps = scope(engine, run, step, query, recorded_life(engine, run))
    equal = {"cluster": run.cluster, "job": run.job}
    since, until = max(run.start, query.start or 0), min(run.end, query.end or run.end)
    pairs = _merged(read_facts(engine, "queue_pairs", start=since, end=until, equal=equal | {"step": step}))
    totals = read_qp_totals(engine, run.cluster, sorted({pair["host"] for pair in pairs}), start, end)
    hosts = {host for it in steps for host in it.hosts}
    unseen = sorted(hosts - {pair["host"] for pair in pairs if pair["peer_qp"]})
    connected = {(it.step, *ends) for it in steps for pair in it.connections for ends in (pair, pair[::-1])}
    matcher = _Matcher(pairs, connected, all_hosts_seen=not unseen)
    answer = JobFlows(job=run.job, cluster=run.cluster, run_start=moment(run.start), flows=[])
    for pair in pairs:
        match, peers = matcher.peers(pair)
        place = (pair["host"], pair["nic"], pair["pid"])
        own = totals.get((*place, pair["qp"])) or totals.get((*place[:2], None, pair["qp"]))
        shared = totals.get((*place, None)) if pair["pid"] else None
        on_roce = pair["transport"] == "roce" and pair["peer_qp"]
        answer.flows.append(
            Flow(
                step=pair["step"],
                source=FlowEnd(**pair),
                state=pair["state"],
                peer_qp=pair["peer_qp"],
                match=match,
                peer=FlowEnd(**peers[0]) if match in ("certain", "inferred") else None,
                candidates=[FlowEnd(**peer) for peer in peers] if match == "ambiguous" else [],
                udp_source_port=udp_source_port(pair["qp"], pair["peer_qp"]) if on_roce else None,
                counters=own or shared or {},
                counters_of="qp" if own else "process" if shared else None,
            )
        )
    if not pairs:
        answer.blind_spots.append(
            "No queue pairs are recorded for the job. Run `fabriclens agent` on its hosts."
        )
    elif unseen:
        answer.blind_spots.append(
            f"The peers' numbers of the queue pairs on {units.listing(unseen)} are unknown, "
            "so a match by number may be false. Run `fabriclens agent` there."
        )
    return answer


def _merged(facts: Iterable[Fact]) -> list[Fact]:
    """The kernel knows a queue pair's peer, and NCCL's log its address. A log's pid may be a container's."""
    merged: dict[tuple[object, ...], Fact] = {}
    for fact in sorted(facts, key=lambda fact: (fact["peer_qp"] is not None, fact["start"])):
        key = (fact["step"], fact["host"], fact["nic"], fact["qp"])
        merged[key] = fact | {
            name: value for name, value in merged.get(key, {}).items() if fact[name] is None
        }
    return sorted(
        merged.values(), key=lambda f: (f["step"] or "", f["rank"] or 0, f["host"], f["nic"], f["qp"])
    )


class _Matcher:
    def __init__(
        self, pairs: list[Fact], connected: set[tuple[str, int, int]], *, all_hosts_seen: bool
    ) -> None:
        self._all_hosts_seen = all_hosts_seen
        self._by_numbers = grouped(((it["step"], it["qp"], it["peer_qp"]), it) for it in pairs)
        self._by_rank = grouped(((it["step"], it["qp"], it["peer_qp"], it["rank"]), it) for it in pairs)
        self._by_address = {(pair["step"], pair["ip"], pair["qp"]): pair for pair in pairs if pair["ip"]}
        self._partners = grouped(((step, rank), partner) for step, rank, partner in sorted(connected))

    def peers(self, pair: Fact) -> tuple[Match, list[Fact]]:
        if pair["peer_ip"] and (
            peer := self._by_address.get((pair["step"], pair["peer_ip"], pair["peer_qp"]))
        ):
            return "certain", [peer]
        mirrored = self._by_numbers.get((pair["step"], pair["peer_qp"], pair["qp"]), [])
        if not mirrored:
            return "unknown", []
        # With equal numbers it is among its own candidates: NCCL connects some queue pairs to themselves.
        alike = self._by_numbers[pair["step"], pair["qp"], pair["peer_qp"]]
        if len(mirrored) == len(alike) == 1 and mirrored[0] is not pair:
            return "certain" if self._all_hosts_seen else "inferred", mirrored
        narrowed = self._among_partners(pair)
        is_mutual = len(narrowed) == 1 and self._among_partners(narrowed[0]) == [pair]
        if is_mutual and pair["qp"] != pair["peer_qp"]:
            return "inferred", narrowed
        return "ambiguous", (narrowed or mirrored)[:MAX_CANDIDATES]

    def _among_partners(self, pair: Fact) -> list[Fact]:
        mirror = (pair["step"], pair["peer_qp"], pair["qp"])
        partners = self._partners.get((pair["step"], pair["rank"]), ())
        return [peer for rank in partners for peer in self._by_rank.get((*mirror, rank), ())]
