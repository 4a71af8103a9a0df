"""The queries that much of the code shares. That of a single question stands beside its answer."""

from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fabriclens.model.shape import Shape
from fabriclens.model.times import MICROS, parse_micros

Seconds = Annotated[float, BeforeValidator(lambda value: parse_micros(value) / MICROS)]
HEALTH_WINDOW_S = 600  # twice the longest interval at which a switch may be polled
HealthWindow = Annotated[float, Field(ge=10, le=3600)]
_TIME = "Unix seconds, or ISO 8601 with a zone."


class ClusterQuery(Shape):
    model_config = ConfigDict(populate_by_name=True)

    cluster: str | None = None


class TopologyQuery(ClusterQuery):
    at: Seconds | None = Field(default=None, description="Default: now. " + _TIME)


class NodesQuery(TopologyQuery):
    nodes: str | None = Field(default=None, description="A host list, such as gpu[01-16]. Default: all.")
    window_s: HealthWindow = Field(default=HEALTH_WINDOW_S, description="How far back to look.")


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


class ExportQuery(WindowQuery):
    job: str | None = None
    at: Seconds | None = Field(default=None, description="Picks the run that covers this time. " + _TIME)
