"""Rank links, GPUs and hosts by the GPU-hours that they cost."""

from collections import defaultdict
from typing import Literal

from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.answers.reports import Episode, Impact, Offender, Offenders, OffendersQuery
from fabriclens.model.answers.verdict import Location
from fabriclens.model.questions.backend import Backend
from fabriclens.model.questions.queries import ImpactQuery
from fabriclens.service.access.authorization import AuthorizedBackend
from fabriclens.service.backend import LocalBackend
from fabriclens.service.use_cases import use_case


def _own_offenders(asker: AuthorizedBackend, query: OffendersQuery) -> Offenders:
    """Only the caller's own losses count."""
    impact = asker.impact(ImpactQuery.model_validate(query.model_dump()))
    for episode in [] if asker.sees_all else impact.episodes:
        episode.victims = [victim for victim in episode.victims if victim.job != ANOTHER_JOB]
    return _ranked(impact, query.limit)


@use_case(Backend.offenders, for_caller=_own_offenders)
def offenders(backend: LocalBackend, query: OffendersQuery) -> Offenders:
    return _ranked(backend.impact(ImpactQuery.model_validate(query.model_dump())), query.limit)


def _ranked(impact: Impact, limit: int) -> Offenders:
    by_place: dict[tuple[str, frozenset[Location]], list[Episode]] = defaultdict(list)
    for episode in impact.episodes:
        if episode.victims and episode.location:
            ends = frozenset(filter(None, (episode.location, episode.peer)))
            by_place[episode.cluster, ends].append(episode)
    offenders = [
        _offender(episodes, place) for episodes in by_place.values() if (place := episodes[0].location)
    ]
    offenders.sort(key=lambda offender: (-offender.gpu_hours, -offender.lost_s))
    spots = list(impact.blind_spots)
    if any(
        v.lost_s is None or not v.gpus for episodes in by_place.values() for e in episodes for v in e.victims
    ):
        spots.append("Some victims' lost time or GPU count is unknown; those add no GPU-hours.")
    return Offenders(window=impact.window, offenders=offenders[:limit], blind_spots=spots)


def _offender(episodes: list[Episode], place: Location) -> Offender:
    kind: Literal["link", "gpu", "host"] = "link" if place.port else "gpu" if place.gpu else "host"
    victims = [victim for episode in episodes for victim in episode.victims]
    return Offender(
        kind=kind,
        cluster=episodes[0].cluster,
        location=place,
        peer=episodes[0].peer,
        causes=sorted({episode.cause for episode in episodes}),
        gpu_hours=round(sum(episode.gpu_hours for episode in episodes), 3),
        lost_s=round(sum(victim.lost_s or 0 for victim in victims), 1),
        episodes=len(episodes),
        jobs=sorted({victim.job for victim in victims}),
    )
