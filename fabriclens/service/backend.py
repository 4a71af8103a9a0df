"""Every use case, on one database."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cachetools.func import ttl_cache

from fabriclens import __version__
from fabriclens.alerts.state import AlertState
from fabriclens.correlator.diagnosis.verdict import why
from fabriclens.correlator.views.flows import job_flows
from fabriclens.correlator.views.path import job_path
from fabriclens.model.answers.alerts import Alerts, AlertsQuery, Silence, SilenceRequest
from fabriclens.model.answers.containers import Containers
from fabriclens.model.answers.history import History, Restored
from fabriclens.model.answers.nodes import Nodes
from fabriclens.model.answers.reports import (
    Answer,
    Checkup,
    Impact,
    JobFlows,
    JobList,
    JobPath,
    Offenders,
    Receipt,
    Rejection,
    ServerStatus,
)
from fabriclens.model.answers.topology_report import Survey
from fabriclens.model.answers.verdict import Interval, Verdict
from fabriclens.model.backend import AlertDelivery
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
    WindowQuery,
)
from fabriclens.model.times import LATEST_S
from fabriclens.recordings.batches import Batch, check_bodies
from fabriclens.service.alerting import check_delivery, in_known_names
from fabriclens.service.ask import answer
from fabriclens.service.doctor import check_clusters
from fabriclens.service.export import Exports
from fabriclens.service.history import read_history, restore_history
from fabriclens.service.impact import Episodes
from fabriclens.service.jobs import list_jobs
from fabriclens.service.nodes import NodeChecks, RunningContainers
from fabriclens.service.offenders import rank_offenders
from fabriclens.service.topology import survey_cluster
from fabriclens.store.change_log import bucket_of, read_clusters, read_stale
from fabriclens.store.damage import read_damage
from fabriclens.store.engines.base import Engine
from fabriclens.store.engines.data_folder import ALERTS, prepare_data_folder
from fabriclens.store.future_samples import FutureSamples
from fabriclens.store.migrations import migrate
from fabriclens.store.schema import BUCKET_S
from fabriclens.store.writer import Writer

log = logging.getLogger(__name__)

ROWS_PER_COMMIT = 500_000
DAMAGE_READ_EVERY_S = 60

Body = Mapping[str, object] | list[Batch]
"""As it was sent, or checked already."""


def _open_engine(folder: Path, create: bool, clickhouse: str) -> Engine:
    if clickhouse:
        from fabriclens.store.engines.server import ServerEngine

        prepare_data_folder(folder, embedded=False)
        return ServerEngine(clickhouse)
    from fabriclens.store.engines.embedded import EmbeddedEngine

    return EmbeddedEngine(folder, create=create)


class LocalBackend:
    def __init__(self, engine: Engine, alert_state: AlertState | None = None) -> None:
        self.engine, self.alert_state = engine, alert_state or AlertState(Path(":memory:"))
        self.episodes = Episodes(engine)
        self._writer, self._future = Writer(engine), FutureSamples(engine)
        self._checks, self._containers = NodeChecks(engine), RunningContainers(engine)
        self._exports = Exports(engine)
        self._damage = ttl_cache(ttl=DAMAGE_READ_EVERY_S)(lambda: read_damage(engine))
        self.delivery: AlertDelivery | None = None
        """Answers for alerts, if another process keeps them."""

    @classmethod
    def open(cls, folder: Path, *, create: bool = False, clickhouse: str = "") -> "LocalBackend":
        """With the URL of a ClickHouse server, the folder holds only the alerts."""
        engine = _open_engine(folder, create, clickhouse)
        try:
            migrate(engine)
        except BaseException:
            engine.close()
            raise
        backend = cls(engine, AlertState(folder / ALERTS))
        for damage in backend._damage():
            log.warning("%s %s", damage.loss, damage.remedy)
        return backend

    def close(self) -> None:
        self.alert_state.close()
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
        unchecked = [{} if isinstance(body, list) else body for body in bodies]
        batches, receipts = check_bodies(unchecked, self._future.reject)
        for body, receipt in zip(bodies, receipts, strict=True):
            for batch in body if isinstance(body, list) else ():
                kind, early = batch.kind.name, self._future.reject(batch)
                receipt.accepted[kind] = batch.table.num_rows - len(early)
                receipt.rejected += [Rejection(kind=kind, row=row, error=text) for row, text in early.items()]
                batches.append(batch.without(early))
        self._writer.write(batches)
        self._future.save()
        return receipts

    def status(self) -> ServerStatus:
        clusters = read_clusters(self.engine)
        stale = sum(len(read_stale(self.engine, name, 0, bucket_of(LATEST_S))) for name in clusters)
        return ServerStatus(version=__version__, clusters=clusters, unanalysed_s=stale * BUCKET_S)

    def why(self, job: str, query: WhyQuery) -> Verdict:
        verdict = why(self.engine, job, query)
        verdict.blind_spots += self.losses_in(verdict.window)
        return verdict

    def losses_in(self, window: Interval | None) -> list[str]:
        start, end = (window.start.timestamp(), window.end.timestamp()) if window else (0, LATEST_S)
        return [damage.loss for damage in self._damage() if damage.touches(start, end)]

    def path(self, job: str, query: RunQuery) -> JobPath:
        return job_path(self.engine, job, query)

    def flows(self, job: str, query: RunQuery) -> JobFlows:
        return job_flows(self.engine, job, query)

    def doctor(self, query: ClusterQuery) -> Checkup:
        return Checkup(checks=[*check_clusters(self.engine, query).checks, *check_delivery(self)])

    def topology(self, query: TopologyQuery) -> Survey:
        return survey_cluster(self.engine, query)

    def nodes(self, query: NodesQuery) -> Nodes:
        return self._checks.nodes(query)

    def containers(self, query: ContainersQuery) -> Containers:
        return self._containers.on_host(query)

    def jobs(self, query: JobsQuery) -> JobList:
        return list_jobs(self.engine, query)

    def impact(self, query: ImpactQuery) -> Impact:
        impact = self.episodes.impact(query)
        impact.blind_spots += self.losses_in(impact.window)
        return impact

    def offenders(self, query: OffendersQuery) -> Offenders:
        impact = self.impact(ImpactQuery.model_validate(query.model_dump()))
        return rank_offenders(impact, query.limit)

    def ask(self, query: AskQuery) -> Answer:
        return answer(self, query)

    def alerts(self, query: AlertsQuery) -> Alerts:
        return self.delivery.alerts(query) if self.delivery else self.alert_state.listing(query, time.time())

    def silence(self, request: SilenceRequest) -> Silence:
        request = in_known_names(self.engine, request, self.alerts(AlertsQuery(cluster=request.cluster)))
        return (
            self.delivery.silence(request)
            if self.delivery
            else self.alert_state.silence(request, time.time())
        )

    def lift_silence(self, silence_id: str) -> Silence:
        return self.delivery.lift_silence(silence_id) if self.delivery else self.alert_state.lift(silence_id)

    def export(self, kind: str, query: ExportQuery) -> Iterator[str]:
        return self._exports.csv(kind, query)

    def history(self, query: WindowQuery) -> Iterator[History]:
        return (
            self.delivery.history(query)
            if self.delivery
            else read_history(self.engine, self.alert_state, query)
        )

    def restore(self, history: History) -> Restored:
        return (
            self.delivery.restore(history)
            if self.delivery
            else restore_history(self.engine, self.alert_state, history)
        )
