from typing import TYPE_CHECKING

from fabriclens.cli.common.options import AsJson, At, Cluster, ConfigFile, Data, From, Job, Server, Step, To
from fabriclens.model import units

if TYPE_CHECKING:
    from fabriclens.model.answers.reports import Flow


def flows(
    job: Job = None,
    step: Step = None,
    start: From = None,
    end: To = None,
    at: At = None,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """List a job's RDMA flows: rank, NIC and queue pair at each end."""
    from fabriclens.cli.common.output import note, print_json, print_table
    from fabriclens.cli.common.queries import caller, connect, make_query, own_job
    from fabriclens.model.queries import RunQuery

    query = make_query(RunQuery, step=step, start=start, end=end, at=at, cluster=cluster, user=caller())
    with connect(data, server, config) as backend:
        answer = backend.flows(job or own_job(backend, cluster), query)
    if as_json:
        print_json(answer)
        return
    header = ("STEP", "RANK", "FROM", "QP", "PEER RANK", "TO", "PEER QP", "MATCH", "UDP PORT", "COUNTERS")
    print_table(header, map(_row, answer.flows))
    for spot in answer.blind_spots:
        note(spot)


def _row(flow: "Flow") -> tuple[object, ...]:
    source, peer = flow.source, flow.peer
    places = [f"{end.host} {end.nic}" for end in ([peer] if peer else flow.candidates)]
    counters = " ".join(f"{name}={total:,}" for name, total in flow.counters.items())
    return (
        *(flow.step, source.rank, f"{source.host} {source.nic}", source.qp),
        *(peer.rank if peer else None, units.listing(places, 2) + "?" * bool(flow.candidates), flow.peer_qp),
        *(flow.match, flow.udp_source_port, counters + " (of its process)" * (flow.counters_of == "process")),
    )
