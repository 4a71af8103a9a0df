from fabriclens.cli.common.app import command
from fabriclens.cli.common.options import AsJson, From, Limit, To
from fabriclens.cli.common.output import note, print_json, print_table
from fabriclens.cli.common.source import Source
from fabriclens.model import units


@command()
def offenders(
    start: From = None, end: To = None, limit: Limit = 20, *, source: Source, as_json: AsJson = False
) -> None:
    """Rank links, GPUs and hosts by the GPU-hours that they cost."""
    from fabriclens.model.answers.reports import OffendersQuery

    query = source.query(OffendersQuery, start=start, end=end, limit=limit)
    with source.connect() as backend:
        answer = backend.offenders(query)
    if as_json:
        print_json(answer)
        return
    print_table(
        answer.offenders,
        {
            "GPU-HOURS": lambda it: units.number(it.gpu_hours),
            "JOB TIME": lambda it: units.duration(it.lost_s),
            "KIND": lambda it: it.kind,
            "WHERE": lambda it: it.location,
            "CAUSES": lambda it: ", ".join(it.causes),
            "EPISODES": lambda it: it.episodes,
            "JOBS HIT": lambda it: units.listing(it.jobs),
        },
    )
    note(*answer.blind_spots)
