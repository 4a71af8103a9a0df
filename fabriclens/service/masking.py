"""Take other people's jobs out of an answer."""

import re
from collections.abc import Iterable, Set

from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.reports import Episode, Victim
from fabriclens.model.verdict import Verdict


class Mask:
    def __init__(self, own: Set[str], others: Set[str]) -> None:
        """An id that comes back may be in both; then it is not shown as an aggressor."""
        self._own, self._others = own, others

    def ids(self, jobs: Iterable[str]) -> list[str]:
        shown = self._own - self._others
        return list(dict.fromkeys(job if job in shown else ANOTHER_JOB for job in jobs))

    def text(self, text: str) -> str:
        """An id may be any number, so only one that is called a job is taken for one."""
        if not any(job in text for job in self._others):
            return text
        present = sorted((job for job in {*self._own, *self._others} if job in text), key=len, reverse=True)
        one = rf"(?:{'|'.join(map(re.escape, present))})(?!\w)"

        def masked(found: re.Match[str]) -> str:
            jobs = re.findall(one, found["ids"])
            hidden = sum(job in self._others for job in jobs)
            if not hidden:
                return found[0]
            names = [f"job {job}" for job in jobs if job not in self._others]
            names.append(ANOTHER_JOB if hidden == 1 and not found["more"] else "other jobs")
            return (found["list"] or "") + " and ".join(names)

        named = rf"\b(?:(?P<list>jobs [a-z ]+: )|jobs? )(?P<ids>{one}(?:, {one})*)(?P<more> and [\d,]+ more)?"
        return re.sub(named, masked, text)

    def verdict(self, verdict: Verdict) -> Verdict:
        verdict = verdict.model_copy(deep=True)
        verdict.summary = self.text(verdict.summary)
        lines = [verdict.ruled_out, verdict.blind_spots, verdict.trend.changes if verdict.trend else []]
        for finding in verdict.findings:
            finding.aggressors, finding.action = self.ids(finding.aggressors), self.text(finding.action)
            lines.append(finding.evidence)
        for texts in lines:
            texts[:] = map(self.text, texts)
        return verdict

    def episode(self, episode: Episode) -> Episode | None:
        """None if no job of the user's was in it."""
        mine = self._own - self._others
        victims = [victim for victim in episode.victims if victim.job in mine]
        if not victims and mine.isdisjoint(episode.aggressors):
            return None
        others = [Victim(job=ANOTHER_JOB, lost_s=None)] * (len(victims) < len(episode.victims))
        # The evidence is that of one victim, and may tell of its ranks and settings.
        return episode.model_copy(
            update={
                "victims": victims + others,
                "aggressors": self.ids(episode.aggressors),
                "evidence": [] if others else list(map(self.text, episode.evidence)),
                "action": None if others else episode.action and self.text(episode.action),
            }
        )
