"""Every word must be accounted for, so that a question is never answered as another one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from fabriclens.model import units
from fabriclens.model.answers.reports import Episode
from fabriclens.model.causes import CABLE_CAUSES, EPISODE_CAUSES, NETWORK_CAUSES, Cause
from fabriclens.model.errors import BadInputError
from fabriclens.plain_english.periods import Period, take_period

EXAMPLES = (
    "why is my job slow?",
    "why was job 4242 slow yesterday afternoon?",
    "which jobs were hit by congestion last night?",
    "which jobs were affected in the last 2 hours?",
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLER = _words(
    "hey hi hello ok okay so please pls thanks fabriclens can could would you tell show give list explain "
    "me us i we do does did know want to wonder any idea is are was were be been being has have had get "
    "gets got getting the a an this that there it its it's on in of for by from with due because up out "
    "all again still suddenly really very too much such way bit find see check go goes going went keep "
    "keeps seem seems feel feels running ran usual normal than expected"
)
_JOB = _words("job jobs run runs training workload workloads id number named called slurm")
_MINE = _words("my our mine")
_SLOW = _words(
    "slow slowly slower slowed slowing slowdown slowness sluggish stuck hung hang hangs hanging stalled "
    "stalling crawling lagging underperforming wrong happened happening matter long longer forever healthy"
)
_WHY = _SLOW | _words(
    "why why's what what's whats how come make makes making made cause causes causing caused "
    "take takes taking took down"
)
_HIT = _words(
    "hit affect affects affected impacted hurt harmed suffer suffers suffered suffering slowed slow "
    "victims victim lost lose saw see experience experienced had"
)
_WHICH = _HIT | _words(
    "which what who whose anyone anybody anything down time trouble problems issues episodes cluster"
)
_MANY = _words("jobs runs workloads who anyone anybody which victims")
_NEGATIONS = _words("not isn't wasn't never")
_OF_WHY = _FILLER | _JOB | _MINE | _WHY | {"before"}
_OF_IMPACT = _FILLER | _JOB | _MINE | _WHICH | {"or", "when"}
_NO_PROGRESS = re.compile(
    r"\b(not|no longer) (making progress|progressing|moving|advancing)\b", re.IGNORECASE
)
# The verdict weighs every cause anyway.
_SUSPICION = re.compile(
    r"\b(because of|due to|by|is it) (the )?(network|fabric|congestion|storage|gpus?)\b", re.IGNORECASE
)
# In this order, so that "network congestion" is not taken for all trouble of the network.
_CAUSES: dict[str, frozenset[Cause]] = {
    **{cause.traits.asked_as: frozenset({cause}) for cause in EPISODE_CAUSES if cause.traits.asked_as},
    r"(?:bad|faulty|broken) (?:links?|cables?)|(?:link|cable) (?:problems?|issues?|faults?)": CABLE_CAUSES,
    r"(?:network|fabric)(?: (?:problems?|issues?|trouble|faults?))?": NETWORK_CAUSES,
    **{str(cause): frozenset({cause}) for cause in EPISODE_CAUSES},
}
_QUOTED = re.compile(r"""(?<!\S)(?:"([^"]+)"|'([^']+)'|`([^`]+)`|“([^”]+)”)(?![^\s?!.,])""")


@dataclass(frozen=True)
class PlainQuestion:
    kind: Literal["why", "impact"]
    job: str | None = None
    """None stands for the asker's own."""
    period: Period | None = None
    causes: frozenset[Cause] = frozenset()
    mine: bool = False

    @property
    def window(self) -> dict[str, float]:
        return (
            {"from": self.period.start.timestamp(), "to": self.period.end.timestamp()} if self.period else {}
        )

    def harmful(self, episodes: Iterable[Episode]) -> list[Episode]:
        return [e for e in episodes if e.victims and (not self.causes or e.cause in self.causes)]

    def reading(self, job: str | None = None) -> str:
        when = " in the last 24 hours that hold data" if self.kind == "impact" else ""
        if self.period:
            when = f" from {self.period.start:%a %Y-%m-%d %H:%M %Z} to {self.period.end:%a %Y-%m-%d %H:%M %Z}"
        if self.kind == "why":
            return f"Why {'was' if self.period else 'is'} job {job or self.job} slow{when}?"
        by = " or ".join(sorted(self.causes)) or "anything"
        return f"Which {'of your ' if self.mine else ''}jobs were hit by {by}{when}?"


def read_question(text: str, now: datetime) -> PlainQuestion:
    """Times of day are in the zone of `now`."""
    try:
        return _read(text, now)
    except ValueError as error:
        examples = ", ".join(f'"{example}"' for example in EXAMPLES)
        raise BadInputError(f"cannot read the question: {error}. Ask, for example: {examples}") from None


def _read(text: str, now: datetime) -> PlainQuestion:
    quoted = [next(filter(None, match)) for match in _QUOTED.findall(text)]
    plain = _QUOTED.sub(" ", text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    period, rest = take_period(" ".join(filter(None, (word.strip("?!.,;:#") for word in plain.split()))), now)
    said = set(rest.lower().split())
    causes, without_causes = _take_causes(rest)
    about_many = said & _MANY or (causes and said & {"any", "there"})
    if about_many and not said & {"why", "why's"} and (said & _HIT or said >= {"there"}):
        _refuse([*quoted, *(word for word in without_causes.split() if word.lower() not in _OF_IMPACT)])
        return PlainQuestion("impact", period=period, causes=causes, mine=bool(said & {"my", "mine"}))
    rest, stopped = _NO_PROGRESS.subn(" ", _SUSPICION.sub(" ", rest))
    if not said & _SLOW and not stopped:
        raise ValueError("it asks neither why a job is slow nor which jobs were hit")
    # A verdict for now needs the job's past as its baseline.
    is_now = re.search(r"(?<!\S)(now|at the moment|currently)(?![^\s?!.,])", plain, re.IGNORECASE)
    return PlainQuestion("why", _job_named(rest.split(), quoted), None if is_now else period)


def _take_causes(text: str) -> tuple[frozenset[Cause], str]:
    causes: frozenset[Cause] = frozenset()
    text = " ".join(text.split())
    for pattern, meant in _CAUSES.items():
        text, found = re.subn(rf"(?<!\S)(?:{pattern})(?!\S)", " ", text, flags=re.IGNORECASE)
        causes |= meant if found else frozenset()
    return causes, text


def _job_named(words: list[str], quoted: list[str]) -> str | None:
    lower = [word.lower() for word in words]
    unknown = [position for position, word in enumerate(lower) if word not in _OF_WHY]
    names = [*quoted, *(words[position] for position in unknown)]
    misplaced = [
        p for p in unknown if lower[p] in _NEGATIONS or lower[p - 1 : p] in (["in"], ["on"], ["since"])
    ]
    _refuse(names if len(names) > 1 or misplaced else [])
    if names:
        return names[0].removesuffix("'s")
    # A job may be called "training".
    if _MINE.isdisjoint(lower) and "job" in lower[:-1] and lower[lower.index("job") + 1] in _JOB:
        return words[lower.index("job") + 1]
    if (_JOB | _MINE | {"it", "it's"}).isdisjoint(lower):
        raise ValueError("it names no job")
    return None


def _refuse(unknown: list[str]) -> None:
    if unknown:
        raise ValueError(f"what '{units.shortened(' '.join(unknown), 60)}' means in it is unclear")
