from typing import TYPE_CHECKING

from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson, Job, RunOptions
from fabriclens.cli.common.output import note, print_json, print_table
from fabriclens.cli.common.source import Source, caller
from fabriclens.model import units

if TYPE_CHECKING:
    from fabriclens.model.answers.reports import Flow


@command()
def flows(job: Job = None, *, run: RunOptions, source: Source, as_json: AsJson = False) -> None:
    """List a job's RDMA flows: rank, NIC and queue pair at each end."""
    from fabriclens.model.questions.queries import RunQuery

    query = source.query(RunQuery, **vars(run), user=caller())
    with source.connect() as backend:
        answer = backend.flows(job or source.own_job(backend), query)
    if as_json:
        print_json(answer)
        return
    print_table(
        answer.flows,
        {
            "STEP": lambda flow: flow.step,
            "RANK": lambda flow: flow.source.rank,
            "FROM": lambda flow: f"{flow.source.host} {flow.source.nic}",
            "QP": lambda flow: flow.source.qp,
            "PEER RANK": lambda flow: flow.peer and flow.peer.rank,
            "TO": _destination,
            "PEER QP": lambda flow: flow.peer_qp,
            "MATCH": lambda flow: flow.match,
            "UDP PORT": lambda flow: flow.udp_source_port,
            "COUNTERS": _counters,
        },
    )
    note(*answer.blind_spots)


def _destination(flow: "Flow") -> str:
    places = [f"{end.host} {end.nic}" for end in ([flow.peer] if flow.peer else flow.candidates)]
    return units.listing(places, 2) + "?" * bool(flow.candidates)


def _counters(flow: "Flow") -> str:
    counters = " ".join(f"{name}={total:,}" for name, total in flow.counters.items())
    return counters + " (of its process)" * (flow.counters_of == "process")
