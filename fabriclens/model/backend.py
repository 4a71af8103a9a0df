"""What the CLI can ask for, whether a data folder or a server answers."""

from collections.abc import Iterator
from typing import Protocol

from fabriclens.model.answers.alerts import (
    Alerts,
    AlertsQuery,
    ResendRequest,
    Resent,
    Silence,
    SilenceRequest,
)
from fabriclens.model.answers.history import History, Restored
from fabriclens.model.answers.nodes import Nodes
from fabriclens.model.answers.reports import Answer, Checkup, Impact, JobFlows, JobList, JobPath, Offenders
from fabriclens.model.answers.topology_report import Survey
from fabriclens.model.answers.verdict import Verdict
from fabriclens.model.queries import (
    AskQuery,
    ClusterQuery,
    ExportQuery,
    ImpactQuery,
    JobsQuery,
    NodesQuery,
    OffendersQuery,
    RunQuery,
    TopologyQuery,
    WhyQuery,
    WindowQuery,
)


class JobAnswers(Protocol):
    """What a user may ask too, about their own jobs."""

    def why(self, job: str, query: WhyQuery) -> Verdict: ...

    def path(self, job: str, query: RunQuery) -> JobPath: ...

    def flows(self, job: str, query: RunQuery) -> JobFlows: ...

    def jobs(self, query: JobsQuery) -> JobList: ...

    def impact(self, query: ImpactQuery) -> Impact: ...

    def offenders(self, query: OffendersQuery) -> Offenders: ...

    def ask(self, query: AskQuery) -> Answer: ...


class AlertAnswers(Protocol):
    def alerts(self, query: AlertsQuery) -> Alerts: ...

    def silence(self, request: SilenceRequest) -> Silence: ...

    def lift_silence(self, silence_id: str) -> Silence: ...

    def history(self, query: WindowQuery) -> Iterator[History]: ...

    def restore(self, history: History) -> Restored: ...


class AlertDelivery(AlertAnswers, Protocol):
    """The server that delivers."""

    def resend(self, request: ResendRequest) -> Resent: ...


class Backend(JobAnswers, AlertAnswers, Protocol):
    def doctor(self, query: ClusterQuery) -> Checkup: ...

    def topology(self, query: TopologyQuery) -> Survey: ...

    def nodes(self, query: NodesQuery) -> Nodes: ...

    def export(self, kind: str, query: ExportQuery) -> Iterator[str]:
        """The records of one kind as CSV, in pieces."""

    def close(self) -> None: ...
