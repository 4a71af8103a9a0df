"""Of all that a dying job prints, the line that began it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fabriclens.correlator.training.deaths import has_role, is_fatal, signature_of
from fabriclens.formats.signatures import Signature, signatures
from fabriclens.model import units
from fabriclens.model.answers.verdict import Confidence, Finding, Location, Loss
from fabriclens.model.causes import ENDED_FROM_OUTSIDE, Cause
from fabriclens.store.queries.job_logs import JobMessage

CONTEXT_WITHIN_S = 300  # a port that fell or a process that the kernel killed explains only what follows soon
MAX_QUOTE_LENGTH = 200
# The host that prints one of these is no more at fault than any other.
_OF_NO_HOST = (*ENDED_FROM_OUTSIDE, Cause.NETWORK_ERROR, Cause.COLLECTIVE_MISMATCH)
_EXCEPTION_CLASS = re.compile(r"(?:\w+\.)*(\w+?(?:Error|Exception))")


@dataclass(frozen=True)
class FirstError:
    message: JobMessage
    signature: Signature
    symptoms: list[JobMessage]
    """Those that it explains, the nearest first."""
    fatal: list[JobMessage]
    """All of the attempt's."""
    at_start: bool

    @property
    def is_a_cause(self) -> bool:
        """Otherwise it says only that something died or waited."""
        return self.signature.role not in ("victim", "exit")

    @property
    def timed_out(self) -> list[JobMessage]:
        return [message for message in self.fatal if _is_a_timeout(message)]

    @property
    def is_a_hang(self) -> bool:
        """Not where a rank had exited before the others gave up on it."""
        exits = (index for index, message in enumerate(self.fatal) if has_role(message, "exit"))
        waits = self.timed_out
        exited_first = waits and next(exits, len(self.fatal)) < self.fatal.index(waits[0])
        return bool(waits) and not (self.is_a_cause and exited_first)

    @property
    def names_its_place(self) -> bool:
        hosts = {message.host for message in self.fatal if message.kind == self.message.kind} - {""}
        everywhere = len(hosts) > 1 and self.signature.owner != "job" and self.signature.role != "exit"
        # A path has two ends, also where its meaning at the start is another.
        causes = {self.signature.cause, signature_of(self.message).cause}
        return self.signature.role != "victim" and causes.isdisjoint(_OF_NO_HOST) and not everywhere

    def finding(self, when: Loss) -> Finding:
        message, signature, place = self.message, self.signature, self.names_its_place
        is_gpu = signature.cause is Cause.GPU_FAULT and signature.part == "gpu"
        gpu = message.subject if is_gpu and message.subject.count(":") == 2 else None
        location = Location(device=message.host or None, gpu=gpu)
        raised = _EXCEPTION_CLASS.match(message.subject) if signature.role == "exception" else None
        label = "first error" if is_fatal(message) and self.is_a_cause else "seen"
        evidence = [_quoted(label, message), *(_quoted("then", symptom) for symptom in self.symptoms[:2])]
        evidence += [*self._other_ranks(), signature.meaning]
        return Finding(
            cause=signature.cause.value,
            title=signature.title + f" ({raised[1]})" if raised else signature.title,
            signature=signature.id,
            location=location if place and str(location) else None,
            ranks=[message.rank] if place and message.rank is not None else [],
            owner=None if signature.owner == "unknown" else signature.owner,
            intervals=[when],
            lost_s=when.lost_s,
            confidence=self._confidence(),
            evidence=evidence,
            is_not=signature.is_not or None,
            action=advice(signature, message if place else None),
        )

    def _other_ranks(self) -> list[str]:
        own = {m.rank for m in self.fatal if m.kind == self.message.kind and m.rank is not None}
        waiting = {m.rank for m in self.fatal if has_role(m, "victim") and m.rank is not None} - own
        lines = [f"{units.ranks(sorted(own))} printed the same"] if len(own) > 1 and self.is_a_cause else []
        if waiting and self.is_a_cause and self.signature.patterns:
            lines.append(f"{units.ranks(sorted(waiting))} only failed in turn")
        return lines

    def _confidence(self) -> Confidence:
        if not self.is_a_cause:
            return "low"
        original = signatures()[self.signature.id]
        inferred = not original.ends_a_job or (self.at_start and "cause" in original.at_start)
        unsure = self.signature.owner == "unknown" or self.signature.cause is Cause.NETWORK_ERROR
        return "medium" if inferred or unsure or not original.patterns else "high"


def advice(signature: Signature, message: JobMessage | None) -> str:
    host, subject = (message and message.host) or "the node", (message and message.subject) or "it"
    return signature.advice(host, subject)


def _quoted(label: str, message: JobMessage) -> str:
    who = " on ".join(filter(None, ("" if message.rank is None else f"rank {message.rank}", message.host)))
    label = "NCCL's warning" if message.kind == "nccl_warning" else label
    return f"{label}{f' ({who})' * bool(who)}: {units.shortened(message.text, MAX_QUOTE_LENGTH)}"


def _is_a_timeout(message: JobMessage) -> bool:
    return signature_of(message).cause is Cause.STALLED_RANK


def find_first_error(
    messages: Sequence[JobMessage], whole_log: Sequence[JobMessage], since: float, *, at_start: bool = False
) -> FirstError | None:
    """`messages` are an attempt's last, and `since` is when it last worked."""
    fatal = list(filter(is_fatal, messages))
    if not fatal:
        return None
    context = [
        message
        for message in whole_log
        if has_role(message, "lead", "hint", "context")
        if signature_of(message).owner == "setup" or message.ts >= since - CONTEXT_WITHIN_S
    ]
    error, symptoms = _earliest_cause(fatal), list[JobMessage]()
    while causes := [
        message
        for message in (*fatal, *context)
        if signature_of(message).is_cause_of(error.kind, at_start=at_start)
        if message.kind not in {known.kind for known in (error, *symptoms)}
    ]:
        error, symptoms = min(causes, key=lambda cause: not has_role(cause, "error")), [error, *symptoms]
    if error.kind.startswith("nccl_") and signature_of(error).owner == "unknown":
        # PyTorch only passes on NCCL's code. NCCL's own warning says what failed.
        warnings = (m for m in whole_log if m.kind == "nccl_warning" and m.ts >= since)
        symptoms += [m for m in warnings if (m.ts, m.line) <= (error.ts, error.line)][-1:]
    signature = signature_of(error).read(at_start=at_start)
    return FirstError(_with_host(error, symptoms, fatal), signature, symptoms, fatal, at_start)


def _with_host(error: JobMessage, symptoms: list[JobMessage], fatal: list[JobMessage]) -> JobMessage:
    """An error without its rank and host has them where it is repeated, or in the launcher's note."""
    explains_a_death = is_fatal(error) or signature_of(error).owner != "setup"
    if error.host or has_role(error, "victim") or not explains_a_death:
        return error
    repeats = [message for message in fatal if message.kind == error.kind]
    local = [m for m in symptoms if has_role(m, "error") and signature_of(m).cause not in _OF_NO_HOST]
    # After a time-out, the first to exit is one that waited.
    exits = [] if any(map(_is_a_timeout, fatal)) else [m for m in fatal if has_role(m, "exit")]
    for other in (*repeats, *local, *exits):
        if other.host and (error.rank is None or error.rank == other.rank):
            return replace(error, rank=other.rank, host=other.host)
    return error


def _earliest_cause(fatal: list[JobMessage]) -> JobMessage:
    """The first message that does not merely follow from those before it."""
    waiting: set[int | None] = set()
    exited = timed_out = False
    explained_exits = [m for m in fatal if has_role(m, "exit") and m.kind != "exit_code"]
    for message in fatal:
        role, cause = signature_of(message).role, signature_of(message).cause
        if cause in ENDED_FROM_OUTSIDE:
            if timed_out or (exited and role == "stop"):
                break
            return message
        # A rank that has lost its peers goes on to raise errors of its own.
        follows = message.rank in waiting and (message.rank is not None or role == "exception")
        # After an exit, an exception is the launcher's, unless the launcher quotes it as a rank's.
        is_own = not exited or (message.rank is not None and not explained_exits)
        if not follows and (role == "error" or (role == "exception" and is_own)):
            return message
        if role == "victim" and cause is not Cause.KILLED:
            waiting |= {message.rank, None} if _is_a_timeout(message) else {message.rank} - {None}
        exited |= role == "exit"
        timed_out |= _is_a_timeout(message)
    # A process that a signal ended before the others noticed is the cause; later, it is the clean-up.
    victims = [m for m in fatal if has_role(m, "victim") and signature_of(m).cause is not Cause.KILLED]
    crashes = [m for m in explained_exits if m.kind in ("exit_sigsegv", "exit_sigbus")]
    if crashes and not any(map(_is_a_timeout, victims)):
        return crashes[0]
    if victims and fatal[0] not in explained_exits:
        return victims[0]
    was_killed = signature_of(fatal[0]).cause is Cause.KILLED
    return explained_exits[0] if explained_exits and not was_killed else fatal[0]
