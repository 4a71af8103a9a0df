"""The answers other than a verdict."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from fabriclens.model.verdict import Basis, Interval, Location


class Rejection(BaseModel):
    kind: str
    row: int = Field(description="The record's position in its list, from 0.")
    error: str


class Receipt(BaseModel):
    accepted: dict[str, int] = {}
    rejected: list[Rejection] = []
    skipped: list[str] = Field(default=[], description="Unknown kinds, and unknown columns as KIND.COLUMN.")


class ServerStatus(BaseModel):
    version: str
    clusters: list[str]
    unanalysed_s: float = Field(description="How much stored time waits for episode detection.")


class JobRun(BaseModel):
    job: str
    cluster: str
    start: datetime
    end: datetime | None = None
    name: str | None = None
    user: str | None = None
    state: str | None = None
    partition: str | None = None
    alias: str | None = None
    hosts: int = 0


class JobList(BaseModel):
    jobs: list[JobRun]
    total: int = Field(description="How many runs match, before the limit.")


class Victim(BaseModel):
    job: str
    lost_s: float | None
    gpus: int = 0


class Episode(BaseModel):
    id: str
    cluster: str
    cause: str
    location: Location | None
    peer: Location | None = None
    start: datetime
    end: datetime
    victims: list[Victim] = []
    aggressors: list[str] = []

    @property
    def gpu_hours(self) -> float:
        return sum((victim.lost_s or 0) * victim.gpus for victim in self.victims) / 3600


class Impact(BaseModel):
    window: Interval | None
    episodes: list[Episode]
    blind_spots: list[str] = []


class Offender(BaseModel):
    kind: Literal["link", "gpu", "host"]
    cluster: str
    location: Location
    peer: Location | None = None
    causes: list[str]
    gpu_hours: float
    lost_s: float
    episodes: int
    jobs: list[str]


class Offenders(BaseModel):
    window: Interval | None
    offenders: list[Offender]
    blind_spots: list[str] = []


class PathLink(BaseModel):
    step: str
    device: str
    port: str
    peer_device: str
    peer_port: str
    basis: Basis
    share: float = Field(description="The share of the step's traffic expected on this link.")


class JobPath(BaseModel):
    job: str
    cluster: str
    run_start: datetime
    links: list[PathLink]
    blind_spots: list[str] = []
