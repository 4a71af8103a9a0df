"""Take other people's jobs out of an answer."""

import re
from collections.abc import Iterable, Set

from fabriclens.model.access import ANOTHER_JOB
from fabriclens.model.answers.reports import Episode, Victim
from fabriclens.model.answers.verdict import Mark, Verdict

# What may be said of another's job: that it was there, but not its rates, nor when and where it started.
_ALLOWED_ABOUT_OTHERS = (
    (rf"({ANOTHER_JOB} (?:is routed over|may cross) it) and .*", r"\1"),
    (rf"{ANOTHER_JOB} sent .* of its sampled traffic", f"{ANOTHER_JOB} is in its sampled traffic"),
    (rf"{ANOTHER_JOB} sent .* that its queue slowed too", f"its queue slowed {ANOTHER_JOB} too"),
    (rf"\S+ {ANOTHER_JOB} started on .*", f"{ANOTHER_JOB} started nearby"),
    (rf"({ANOTHER_JOB} is the only other job that may cross it|jobs that may also cross it: .*)", r"\1"),
)


def without_notes(marks: Iterable[Mark]) -> list[Mark]:
    """A note is free text, which may tell of another job in words that no pattern knows."""
    return [mark.model_copy(update={"note": ""}) for mark in marks]


class Redactor:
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

        def redacted(found: re.Match[str]) -> str:
            jobs = re.findall(one, found["ids"])
            hidden = sum(job in self._others for job in jobs)
            if not hidden:
                return found[0]
            names = [f"job {job}" for job in jobs if job not in self._others]
            names.append(ANOTHER_JOB if hidden == 1 and not found["more"] else "other jobs")
            return (found["list"] or "") + " and ".join(names)

        named = rf"\b(?:(?P<list>jobs [a-z ]+: )|jobs? )(?P<ids>{one}(?:, {one})*)(?P<more> and [\d,]+ more)?"
        return re.sub(named, redacted, text)

    def evidence(self, lines: Iterable[str]) -> list[str]:
        """A line about another's job is left out, unless it has a wording that tells nothing of that job."""
        kept = []
        for line in lines:
            if (redacted := self.text(line)) == line:
                kept.append(line)
                continue
            matches = (
                (re.fullmatch(pattern, redacted), wording) for pattern, wording in _ALLOWED_ABOUT_OTHERS
            )
            kept += [found.expand(wording) for found, wording in matches if found]
        return list(dict.fromkeys(kept))

    def verdict(self, verdict: Verdict) -> Verdict:
        verdict = verdict.model_copy(deep=True)
        verdict.summary = self.text(verdict.summary)
        verdict.marks = without_notes(verdict.marks)
        lines = [verdict.ruled_out, verdict.blind_spots, verdict.trend.changes if verdict.trend else []]
        for finding in verdict.findings:
            finding.aggressors, finding.action = self.ids(finding.aggressors), self.text(finding.action)
            lines.append(finding.evidence)
            for alternative in finding.alternatives:
                alternative.test = self.text(alternative.test)
        for texts in lines:
            texts[:] = self.evidence(texts)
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
                "evidence": [] if others else self.evidence(episode.evidence),
                "action": None if others else episode.action and self.text(episode.action),
            }
        )
