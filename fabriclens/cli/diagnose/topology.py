from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fabriclens.cli.common.app import command
from fabriclens.cli.common.file_options import FileOptions
from fabriclens.cli.common.options import AsJson, AsOf
from fabriclens.cli.common.output import note, print_json, print_table, when
from fabriclens.cli.common.source import Source
from fabriclens.model import units
from fabriclens.model.errors import BadInputError, NotFoundError

if TYPE_CHECKING:
    from fabriclens.model.answers.topology_report import Survey


@command()
def topology(
    files: Annotated[
        list[Path] | None,
        Argument(
            help="Survey these alone, with no server: ibnetdiscover, LLDP, cable lists.", show_default=False
        ),
    ] = None,
    at: AsOf = None,
    slurm: Annotated[
        bool, Option("--slurm", help="Print the compute network as Slurm's topology.conf.")
    ] = False,
    *,
    source: Source,
    as_json: AsJson = False,
) -> None:
    """Summarise the fabric, and report miscabled rails, slow links and differences from the cable plan."""
    from fabriclens.model.questions.queries import TopologyQuery

    query = source.query(TopologyQuery, at=at)
    if files and source.data:
        raise BadInputError("give files or --data, not both")
    if slurm and as_json:
        raise BadInputError("give --slurm or --json, not both")
    if files:
        from fabriclens.service.files.offline import survey_files

        survey = survey_files(files, FileOptions().hints(source.config), query)
    else:
        with source.connect() as backend:
            survey = backend.topology(query)
    if slurm:
        _print_for_slurm(survey, source.config)
    else:
        (print_json if as_json else _print_survey)(survey)


def _print_for_slurm(survey: "Survey", config: Path | None) -> None:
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
            survey.networks,
            {
                "NETWORK": lambda it: it.network + " (inferred)" * it.inferred,
                "PLANE": lambda it: it.plane,
                "HOSTS": lambda it: it.hosts,
                "NICS": lambda it: it.nics,
                "Gb/s": lambda it: it.gbps and units.number(it.gbps),
                "SWITCHES": lambda it: units.listing(it.switches, 3),
            },
        )
        print()
    if survey.problems:
        print_table(
            survey.problems,
            {
                "PROBLEM": lambda it: it.kind,
                "PORT": lambda it: it.location,
                "PEER": lambda it: it.peer,
                "WHAT": lambda it: it.text,
            },
        )
    else:
        print("No cabling problem was found in what is known.")
    note(*survey.blind_spots)
