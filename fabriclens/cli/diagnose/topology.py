from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fabriclens.cli.common.options import AsJson, Cluster, ConfigFile, Data, Server
from fabriclens.model import units
from fabriclens.model.errors import BadInputError, NotFoundError

if TYPE_CHECKING:
    from fabriclens.model.answers.topology_report import Survey


def topology(
    files: Annotated[
        list[Path] | None,
        Argument(
            help="Survey these alone, with no server: ibnetdiscover, LLDP, cable lists.", show_default=False
        ),
    ] = None,
    at: Annotated[str | None, Option("--at", metavar="TIME", help="As it was then. Default: now.")] = None,
    slurm: Annotated[
        bool, Option("--slurm", help="Print the compute network as Slurm's topology.conf.")
    ] = False,
    cluster: Cluster = None,
    data: Data = None,
    server: Server = None,
    config: ConfigFile = None,
    as_json: AsJson = False,
) -> None:
    """Summarise the fabric, and report miscabled rails, slow links and differences from the cable plan."""
    from fabriclens.cli.common.output import print_json
    from fabriclens.cli.common.queries import connect, make_query
    from fabriclens.model.queries import TopologyQuery

    query = make_query(TopologyQuery, at=at, cluster=cluster)
    if files and data:
        raise BadInputError("give files or --data, not both")
    if slurm and as_json:
        raise BadInputError("give --slurm or --json, not both")
    if files:
        from fabriclens.cli.common.file_hints import make_hints
        from fabriclens.service.files.offline import survey_files

        survey = survey_files(files, make_hints(None, None, None, None, None, config), query)
    else:
        with connect(data, server, config) as backend:
            survey = backend.topology(query)
    if slurm:
        _print_for_slurm(survey, config)
    else:
        (print_json if as_json else _print_survey)(survey)


def _print_for_slurm(survey: "Survey", config: Path | None) -> None:
    from fabriclens.cli.common.output import note, when
    from fabriclens.cli.common.slurm_names import slurm_spellings
    from fabriclens.formats.slurm.host_lists import fold_hosts
    from fabriclens.formats.slurm.topology_conf import hosts_in, topology_lines

    if not (hosts := list(hosts_in(survey.tree))):
        raise NotFoundError(
            "no cable from a host to a switch is known; run lldpd and the agent, or import a cable list"
        )
    spelled, uncabled = slurm_spellings(hosts, config)
    if not (lines := topology_lines(survey.tree, spelled, uncabled)):
        raise NotFoundError(f"none of the cabled hosts is one of Slurm's nodes: {units.listing(hosts)}")
    print(f"# By `fabriclens topology --slurm`, from the cabling at {when(survey.at)} UTC.", *lines, sep="\n")
    if uncabled:
        note(f"The cabling of {units.shortened(fold_hosts(uncabled), 200)} is not known.")
    if len(survey.tree) > 1:
        note(f"The network has {len(survey.tree)} separate parts, and Slurm will run no job across them.")


def _print_survey(survey: "Survey") -> None:
    from fabriclens.cli.common.output import note, print_table

    tiers = f" in {units.count(len(survey.tiers), 'tier')} ({' + '.join(map(str, survey.tiers))})"
    parts = [
        units.count(survey.hosts, "host"),
        f"{survey.switches:,} switch{'es' * (survey.switches != 1)}{tiers * bool(survey.tiers)}",
        units.count(survey.links, "link"),
        *([f"rails {units.listing(list(survey.rails), 16)}"] if survey.rails else []),
        *([units.count(survey.bonds, "bond")] if survey.bonds else []),
    ]
    print(units.printable(f"{'; '.join(parts)}."), end="\n\n")
    if survey.networks:
        print_table(
            ("NETWORK", "PLANE", "HOSTS", "NICS", "GB/S", "SWITCHES"),
            (
                (
                    n.network + " (inferred)" * n.inferred,
                    *(
                        n.plane,
                        n.hosts,
                        n.nics,
                        n.gbps and units.number(n.gbps),
                        units.listing(n.switches, 3),
                    ),
                )
                for n in survey.networks
            ),
        )
        print()
    if survey.problems:
        print_table(
            ("PROBLEM", "PORT", "PEER", "WHAT"),
            ((p.kind, p.location, p.peer, p.text) for p in survey.problems),
        )
    else:
        print("No cabling problem was found in what is known.")
    for spot in survey.blind_spots:
        note(spot)
