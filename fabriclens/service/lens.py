"""Every use case, on one database."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from fabriclens import __version__
from fabriclens.alerts.book import AlertBook
from fabriclens.correlator.flows import job_flows
from fabriclens.correlator.job_path import job_path
from fabriclens.correlator.verdict import why
from fabriclens.model.alerts import Alerts, AlertsQuery, Silence, SilenceRequest
from fabriclens.model.backend import AlertDesk
from fabriclens.model.containers import Containers
from fabriclens.model.nodes import Nodes
from fabriclens.model.queries import (
    AskQuery,
    ClusterQuery,
    ContainersQuery,
    ExportQuery,
    ImpactQuery,
    JobsQuery,
    NodesQuery,
    OffendersQuery,
    RunQuery,
    TopologyQuery,
    WhyQuery,
)
from fabriclens.model.reports import (
    Answer,
    Checkup,
    Impact,
    JobFlows,
    JobList,
    JobPath,
    Offenders,
    Receipt,
    ServerStatus,
)
from fabriclens.model.survey import Survey
from fabriclens.model.times import LATEST_S
from fabriclens.model.verdict import Verdict
from fabriclens.recordings.batches import Batch, check_bodies
from fabriclens.service.ask import answer
from fabriclens.service.doctor import check_clusters
from fabriclens.service.export import export_csv
from fabriclens.service.impact import Episodes
from fabriclens.service.jobs import list_jobs
from fabriclens.service.nodes import NodeChecks, RunningContainers
from fabriclens.service.offenders import rank_offenders
from fabriclens.service.topology import survey_cluster
from fabriclens.store.buckets import bucket_of, read_clusters, read_stale
from fabriclens.store.engine import Engine
from fabriclens.store.migrations import migrate
from fabriclens.store.schema import BUCKET_S
from fabriclens.store.writer import Writer

ROWS_PER_COMMIT = 500_000

Body = Mapping[str, object] | list[Batch]
"""As it was sent, or checked already."""


def _open_engine(folder: Path, create: bool, clickhouse: str) -> Engine:
    if clickhouse:
        from fabriclens.store.server import ServerEngine

        folder.mkdir(parents=True, exist_ok=True)
        return ServerEngine(clickhouse)
    from fabriclens.store.embedded import EmbeddedEngine

    return EmbeddedEngine(folder, create=create)


class Lens:
    def __init__(self, engine: Engine, book: AlertBook | None = None) -> None:
        self.engine, self.book = engine, book or AlertBook(Path(":memory:"))
        self.episodes = Episodes(engine)
        self._writer = Writer(engine)
        self._checks, self._containers = NodeChecks(engine), RunningContainers(engine)
        self.desk: AlertDesk | None = None
        """Answers for alerts, if another process keeps them."""

    @classmethod
    def open(cls, folder: Path, *, create: bool = False, clickhouse: str = "") -> "Lens":
        """With the URL of a ClickHouse server, the folder holds only the alerts."""
        engine = _open_engine(folder, create, clickhouse)
        try:
            migrate(engine)
        except BaseException:
            engine.close()
            raise
        return cls(engine, AlertBook(folder / "alerts.sqlite"))

    def close(self) -> None:
        self.book.close()
        self.engine.close()

    def store_all(self, batches: Iterable[Batch]) -> None:
        """In commits of a bounded size, so that there may be more than memory holds."""
        pending: list[Batch] = []
        for batch in batches:
            pending.append(batch)
            if sum(waiting.table.num_rows for waiting in pending) >= ROWS_PER_COMMIT:
                self._writer.write(pending)
                pending = []
        self._writer.write(pending)

    def ingest(self, body: Mapping[str, object]) -> Receipt:
        """Store the good records of `{KIND: [records]}`, and list the others."""
        return self.ingest_together([body])[0]

    def ingest_together(self, bodies: Sequence[Body]) -> list[Receipt]:
        batches, receipts = check_bodies([{} if isinstance(body, list) else body for body in bodies])
        for body, receipt in zip(bodies, receipts, strict=True):
            for batch in body if isinstance(body, list) else ():
                receipt.accepted[batch.kind.name] = batch.table.num_rows
                batches.append(batch)
        self._writer.write(batches)
        return receipts

    def status(self) -> ServerStatus:
        clusters = read_clusters(self.engine)
        stale = sum(len(read_stale(self.engine, name, 0, bucket_of(LATEST_S))) for name in clusters)
        return ServerStatus(version=__version__, clusters=clusters, unanalysed_s=stale * BUCKET_S)

    def why(self, job: str, query: WhyQuery) -> Verdict:
        return why(self.engine, job, query)

    def path(self, job: str, query: RunQuery) -> JobPath:
        return job_path(self.engine, job, query)

    def flows(self, job: str, query: RunQuery) -> JobFlows:
        return job_flows(self.engine, job, query)

    def doctor(self, query: ClusterQuery) -> Checkup:
        return check_clusters(self.engine, query)

    def topology(self, query: TopologyQuery) -> Survey:
        return survey_cluster(self.engine, query)

    def nodes(self, query: NodesQuery) -> Nodes:
        return self._checks.nodes(query)

    def containers(self, query: ContainersQuery) -> Containers:
        return self._containers.on_host(query)

    def jobs(self, query: JobsQuery) -> JobList:
        return list_jobs(self.engine, query)

    def impact(self, query: ImpactQuery) -> Impact:
        return self.episodes.impact(query)

    def offenders(self, query: OffendersQuery) -> Offenders:
        impact = self.impact(ImpactQuery.model_validate(query.model_dump()))
        return rank_offenders(impact, query.limit)

    def ask(self, query: AskQuery) -> Answer:
        return answer(self, query)

    def alerts(self, query: AlertsQuery) -> Alerts:
        return self.desk.alerts(query) if self.desk else self.book.listing(query, time.time())

    def silence(self, request: SilenceRequest) -> Silence:
        return self.desk.silence(request) if self.desk else self.book.silence(request, time.time())

    def lift_silence(self, silence_id: str) -> Silence:
        return self.desk.lift_silence(silence_id) if self.desk else self.book.lift(silence_id)

    def export(self, kind: str, query: ExportQuery) -> Iterator[str]:
        return export_csv(self.engine, kind, query)
