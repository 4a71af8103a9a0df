"""Rank links, GPUs and hosts by the GPU-hours that they cost."""

from collections import defaultdict
from typing import Literal

from fabriclens.model.answers.reports import Episode, Impact, Offender, Offenders
from fabriclens.model.answers.verdict import Location


def rank_offenders(impact: Impact, limit: int) -> Offenders:
    by_place: dict[tuple[str, frozenset[Location]], list[Episode]] = defaultdict(list)
    for episode in impact.episodes:
        if episode.victims and episode.location:
            by_place[episode.cluster, frozenset(filter(None, (episode.location, episode.peer)))].append(
                episode
            )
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
