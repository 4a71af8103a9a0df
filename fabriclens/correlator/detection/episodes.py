"""Episodes: stretches of trouble at one root, with the jobs that each one hit.

They are worked out and stored bucket by bucket, so that late data reopens only its own time. The
victims come from the same judgement as `why`.
"""

import hashlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial
from typing import Literal

from pydantic import TypeAdapter

from fabriclens.correlator.detection.fabric_faults import find_trouble
from fabriclens.correlator.detection.sweeps import worth_judging
from fabriclens.correlator.diagnosis.findings import total_lost_s
from fabriclens.correlator.diagnosis.step import StepJudgement, judge_step
from fabriclens.correlator.diagnosis.verdict import findings_of, longest_steps
from fabriclens.correlator.jobs.lifetime import Extent, recorded_life
from fabriclens.correlator.jobs.runs import Run
from fabriclens.correlator.telemetry.snapshot import ClusterSnapshot
from fabriclens.correlator.timegrid import Span, overlap
from fabriclens.correlator.window import StepWindow
from fabriclens.model.answers.reports import Episode, Victim
from fabriclens.model.answers.verdict import Finding, Location, Loss
from fabriclens.model.causes import CABLE_CAUSES, traits_of
from fabriclens.model.errors import FabriclensError
from fabriclens.model.times import moment, to_micros
from fabriclens.store.change_log import bucket_of, read_extent, read_found, read_stale, write_found
from fabriclens.store.digests import renew_digests
from fabriclens.store.engines.base import Engine
from fabriclens.store.schema import BUCKET_S

log = logging.getLogger(__name__)

BEFORE_S, AFTER_S = 6 * 3600, 1800  # The time around a bucket that serves as its baseline.
BUCKETS_PER_PASS = 8  # Neighbours share the reading of their baseline.
JOIN_S = 20  # Trouble that pauses for less than this is one episode.
_STORED = TypeAdapter(list[Episode])


def catch_up(engine: Engine, cluster: str, span: Span, max_passes: int | None = None) -> int:
    """Bring a window's episodes up to date, the newest first. Returns how many buckets still wait."""
    stale = read_stale(engine, cluster, bucket_of(span[0]), bucket_of(span[1]))
    groups: list[list[int]] = []
    for bucket in sorted(stale, reverse=True):
        if groups and groups[-1][-1] == bucket + 1 and len(groups[-1]) < BUCKETS_PER_PASS:
            groups[-1].append(bucket)
        else:
            groups.append([bucket])
    for group in groups[:max_passes]:
        _detect(engine, cluster, {bucket: stale.pop(bucket) for bucket in group})
    return len(stale)


def read_episodes(engine: Engine, cluster: str, span: Span) -> list[Episode]:
    """Whole episodes that touch the window, in order of their start."""
    first, last = bucket_of(span[0]), bucket_of(span[1])
    while True:
        joined = map(combined, _groups(_stored(engine, cluster, first, last)))
        episodes = [e for e in joined if e.start.timestamp() <= span[1] and e.end.timestamp() >= span[0]]
        # One that reaches an edge may go on beyond it.
        earlier = any(episode.start.timestamp() <= first * BUCKET_S + JOIN_S for episode in episodes)
        later = any(episode.end.timestamp() >= (last + 1) * BUCKET_S - JOIN_S for episode in episodes)
        if not earlier and not later:
            return sorted(episodes, key=lambda episode: (episode.start, episode.id))
        reach = last - first + 1
        first, last = first - reach * earlier, last + reach * later


def _stored(engine: Engine, cluster: str, first: int, last: int) -> list[Episode]:
    texts = read_found(engine, cluster, first, last).values()
    return [piece for text in texts for piece in _STORED.validate_json(text)]


def _detect(engine: Engine, name: str, versions: dict[int, int]) -> None:
    first, last = min(versions), max(versions)
    span = (first * BUCKET_S, (last + 1) * BUCKET_S)
    renew_digests(engine, name, first, last)
    snapshot = ClusterSnapshot(engine, name, max(0, span[0] - BEFORE_S), span[1] + AFTER_S)
    snapshot.summaries.of_everything = True
    found = [_episode(name, *trouble) for trouble in find_trouble(snapshot, span)]
    extent_of = cache(partial(read_extent, engine, name))
    for run in worth_judging(snapshot, span):
        try:
            found += _harm_to(snapshot, run, span, extent_of)
        except FabriclensError:
            raise
        except Exception:
            # One job's odd data must not stop detection for all the others.
            log.exception("job %r could not be judged", run.job)
    known = defaultdict(list)
    for old in _stored(engine, name, first - 1, last + 1):
        known[_root(old)].append(old)
    pieces: dict[int, list[Episode]] = {bucket: [] for bucket in versions}
    for group in _groups(found):
        whole = combined(group)
        episode_id = _inherited_id(whole, known[_root(whole)]) or _new_id(whole)
        for bucket, held in pieces.items():
            if parts := [part for episode in group if (part := _clipped(episode, bucket))]:
                held.append(combined(parts).model_copy(update={"id": episode_id}))
    texts = {bucket: _STORED.dump_json(held).decode() for bucket, held in pieces.items()}
    write_found(engine, name, texts, versions)


def _harm_to(snapshot: ClusterSnapshot, run: Run, span: Span, extent_of: Extent) -> Iterator[Episode]:
    life = recorded_life(snapshot.engine, run, extent_of) if overlap((run.start, run.end), span) else None
    if not life or not overlap(life, span):
        return
    own = snapshot.narrowed(*life)
    focus = (max(span[0], own.start), min(span[1], own.end))
    steps = [step for step in own.steps_of(run) if overlap((step.start, step.end), focus)]
    judged = [judge_step(StepWindow(own, step, focus), run) for step in longest_steps(steps, focus)]
    gpus = len({gpu for step in steps for gpu in step.gpus}) or run.gpus or 0
    for finding in findings_of(judged):
        for interval in finding.intervals:
            time = (interval.start.timestamp(), interval.end.timestamp())
            episode = _episode(snapshot.name, finding.cause, finding.location, finding.peer, time)
            fate = _fate(run, judged, finding, interval)
            episode.victims = [Victim(job=run.job, lost_s=interval.lost_s, gpus=gpus, fate=fate)]
            episode.aggressors, episode.confidence = finding.aggressors, finding.confidence
            episode.evidence, episode.action = finding.evidence, finding.action
            yield episode


def _fate(
    run: Run, judged: list[StepJudgement], finding: Finding, interval: Loss
) -> Literal["hung", "failed"] | None:
    """If this part of the finding is what stopped the job."""
    for step in judged:
        last = step.stopped
        if last and last.cause == finding.cause and interval.start < last.intervals[-1].end <= interval.end:
            return "hung" if step.ending.hung and not run.failed else "failed"
    return None


def _episode(
    cluster: str, cause: str, location: Location | None, peer: Location | None, span: Span
) -> Episode:
    # Outward, so that one that begins with the last sample, or ends with the first, is not beyond them.
    start, end = moment(to_micros(span[0]) // 1000 / 1000), moment(-(-to_micros(span[1]) // 1000) / 1000)
    return Episode(
        id="", cluster=cluster, cause=str(cause), location=location, peer=peer, start=start, end=end
    )


def _root(episode: Episode) -> tuple[str, ...]:
    ends = (episode.location, episode.peer) if episode.cause in CABLE_CAUSES else (episode.location,)
    # Two jobs' own slowness at the same time is not one episode.
    private = traits_of(episode.cause).alert_per == "job" and episode.victims
    return episode.cluster, episode.cause, *sorted(map(str, ends)), episode.victims[0].job if private else ""


def _groups(episodes: Iterable[Episode]) -> Iterator[list[Episode]]:
    for _, same_root in itertools.groupby(sorted(episodes, key=lambda e: (_root(e), e.start)), key=_root):
        first, *later = same_root
        group, end = [first], first.end
        for episode in later:
            if (episode.start - end).total_seconds() > JOIN_S:
                yield group
                group = []
            group.append(episode)
            end = max(end, episode.end)
        yield group


def combined(parts: list[Episode]) -> Episode:
    """The first part, grown by the time and the jobs of the others."""
    by_job = defaultdict(list)
    for part in parts:
        for victim in part.victims:
            by_job[victim.job].append(victim)
    victims = [
        Victim(
            job=job,
            lost_s=(lost_s := total_lost_s(hits)) and round(lost_s, 2),
            gpus=max(victim.gpus for victim in hits),
            fate=next((victim.fate for victim in reversed(hits) if victim.fate), None),
        )
        for job, hits in sorted(by_job.items())
    ]
    costliest = max(parts, key=lambda part: (bool(part.victims), part.lost_s))
    return parts[0].model_copy(
        update={
            "confidence": costliest.confidence,
            "evidence": costliest.evidence,
            "action": costliest.action,
            "start": min(part.start for part in parts),
            "end": max(part.end for part in parts),
            "victims": sorted(victims, key=lambda victim: -(victim.lost_s or 0)),
            "aggressors": sorted({job for part in parts for job in part.aggressors}),
        }
    )


def _clipped(episode: Episode, bucket: int) -> Episode | None:
    start = max(episode.start, moment(bucket * BUCKET_S))
    end = min(episode.end, moment((bucket + 1) * BUCKET_S))
    if end <= start:
        return None
    share = (end - start) / (episode.end - episode.start)
    victims = [v.model_copy(update={"lost_s": v.lost_s and v.lost_s * share}) for v in episode.victims]
    return episode.model_copy(update={"start": start, "end": end, "victims": victims})


def _inherited_id(episode: Episode, known: list[Episode]) -> str | None:
    """A corrected episode keeps its id. If it splits in two, the earlier part does."""
    for old in known:
        if old.start <= episode.end and old.end >= episode.start:
            known[:] = [other for other in known if other.id != old.id]
            return old.id
    return None


def _new_id(episode: Episode) -> str:
    return hashlib.sha256(repr((_root(episode), round(episode.start.timestamp()))).encode()).hexdigest()[:12]
