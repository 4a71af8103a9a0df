"""What can be asked. The CLI, the client and the API routes share these."""

from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fabriclens.model.shape import Shape
from fabriclens.model.times import MICROS, parse_micros

Seconds = Annotated[float, BeforeValidator(lambda value: parse_micros(value) / MICROS)]
HEALTH_WINDOW_S = 600
_TIME = "Unix seconds, or ISO 8601 with a zone."


class ClusterQuery(Shape):
    model_config = ConfigDict(populate_by_name=True)

    cluster: str | None = None


class TopologyQuery(ClusterQuery):
    at: Seconds | None = Field(default=None, description="Default: now. " + _TIME)


class NodesQuery(TopologyQuery):
    nodes: str | None = Field(default=None, description="A host list, such as gpu[01-16]. Default: all.")
    window_s: float = Field(default=HEALTH_WINDOW_S, ge=10, le=3600, description="How far back to look.")


class ContainersQuery(ClusterQuery):
    host: str


class WindowQuery(ClusterQuery):
    start: Seconds | None = Field(default=None, alias="from", description=_TIME)
    end: Seconds | None = Field(default=None, alias="to", description=_TIME)

    @model_validator(mode="after")
    def _runs_forward(self) -> "WindowQuery":
        if self.start is not None and self.end is not None and self.start >= self.end:
            raise ValueError("from must be earlier than to")
        return self


class RunQuery(WindowQuery):
    step: str | None = None
    at: Seconds | None = Field(default=None, description="Picks the run that covers this time. " + _TIME)
    user: str | None = Field(default=None, description="Among jobs of one name, prefer this user's.")


class WhyQuery(RunQuery):
    baseline: str | None = Field(default=None, description="A job to compare with.")


class JobsQuery(WindowQuery):
    job: str | None = Field(default=None, description="Only the runs of this id.")
    user: str | None = None
    running: bool = False
    limit: int = Field(default=100, ge=1, le=100_000)


class ImpactQuery(WindowQuery):
    job: str | None = None
    device: str | None = None
    port: str | None = None


class OffendersQuery(WindowQuery):
    limit: int = Field(default=20, ge=1, le=100_000)


class ExportQuery(WindowQuery):
    job: str | None = None
    at: Seconds | None = Field(default=None, description="Picks the run that covers this time. " + _TIME)


class AskQuery(ClusterQuery):
    q: str = Field(max_length=500, description="Why a job is slow, or which jobs were hit, in plain English.")
    user: str | None = Field(default=None, description='Whose job "my job" is.')
    job: str | None = Field(default=None, description='The job that "my job" is, if that is known.')
    timezone: str = Field(default="UTC", description='The zone of times such as "last night".')
