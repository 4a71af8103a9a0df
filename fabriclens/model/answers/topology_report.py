"""The answer of `topology`."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from fabriclens.model.answers.verdict import Location
from fabriclens.model.shape import Shape

ProblemKind = Literal["miscabled_rail", "slow_link", "link_down", "miscabled", "missing", "unplanned", "loop"]


class CablingProblem(Shape):
    kind: ProblemKind
    location: Location
    peer: Location | None
    text: str


class FabricNetwork(Shape):
    network: str
    plane: str | None
    inferred: bool = Field(description="No label says what it is for.")
    hosts: int
    nics: int
    switches: list[str]
    gbps: float | None = Field(description="The most common speed of its NICs.")


class Branch(Shape):
    """Switches that serve the same hosts, such as a group's leaves on all rails, as one."""

    switches: list[str] = Field(
        description="Empty where it only joins branches that are cabled to each other."
    )
    hosts: list[str] = Field(default=[], description="As Slurm names them.")
    branches: list["Branch"] = []


class Survey(Shape):
    cluster: str
    at: datetime
    hosts: int
    switches: int
    links: int
    tiers: list[int] = Field(description="The number of switches in each, from the leaves up.")
    networks: list[FabricNetwork]
    rails: dict[str, list[str]] = Field(description="The leaves that take each NIC.")
    bonds: int
    problems: list[CablingProblem]
    blind_spots: list[str] = []
    tree: list[Branch] = Field(
        default=[], description="The compute network; one root for each separate part."
    )
