"""Of all that a dying job prints, the line that began it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fabriclens.correlator.training.attempts import is_fatal
from fabriclens.formats.signatures import Signature, signatures
from fabriclens.model import units
from fabriclens.model.answers.verdict import Confidence, Finding, Location, Loss
from fabriclens.model.causes import ENDED_FROM_OUTSIDE, Cause
from fabriclens.store.queries.job_logs import JobMessage

# A port that fell or a process that the kernel killed explains only what follows soon.
SIGN_WITHIN_S = 300
MAX_QUOTE = 200
# The host that prints one of these is no more at fault than any other.
_OF_NO_HOST = (*ENDED_FROM_OUTSIDE, Cause.NETWORK_ERROR, Cause.COLLECTIVE_MISMATCH)


@dataclass(frozen=True)
class FirstError:
    message: JobMessage
    signature: Signature
    symptoms: list[JobMessage]
    """Those that it explains, the nearest first."""
    told: list[JobMessage]
    """All of the attempt's fatal messages."""
    at_start: bool

    @property
    def is_a_cause(self) -> bool:
        """Otherwise it says only that something died or waited."""
        return self.signature.role not in ("victim", "exit")

    @property
    def timed_out(self) -> list[JobMessage]:
        return [message for message in self.told if _of(message).cause is Cause.STALLED_RANK]

    @property
    def is_a_hang(self) -> bool:
        """Not where a rank had exited before the others gave up on it."""
        exits = (index for index, message in enumerate(self.told) if _of(message).role == "exit")
        waits = self.timed_out
        return bool(waits) and not (
            self.is_a_cause and next(exits, len(self.told)) < self.told.index(waits[0])
        )

    @property
    def names_its_place(self) -> bool:
        hosts = {message.host for message in self.told if message.kind == self.message.kind} - {""}
        everywhere = len(hosts) > 1 and self.signature.owner != "job" and self.signature.role != "exit"
        # A path has two ends, also where its meaning at the start is another.
        causes = {self.signature.cause, _of(self.message).cause}
        return self.signature.role != "victim" and causes.isdisjoint(_OF_NO_HOST) and not everywhere

    def finding(self, when: Loss) -> Finding:
        message, signature, place = self.message, self.signature, self.names_its_place
        is_gpu = (
            signature.cause is Cause.GPU_FAULT
            and message.subject.count(":") == 2
            and "GPU" in signature.title
        )
        location = Location(device=message.host or None, gpu=message.subject if is_gpu else None)
        raised = (
            re.match(r"(?:\w+\.)*(\w+?(?:Error|Exception))", message.subject)
            if signature.role == "exception"
            else None
        )
        evidence = [self._quoted(m, first=m is message) for m in (message, *self.symptoms[:2])]
        evidence += [*self._others(), signature.meaning]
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

    def _quoted(self, message: JobMessage, *, first: bool) -> str:
        who = " on ".join(
            filter(None, ("" if message.rank is None else f"rank {message.rank}", message.host))
        )
        label = (
            "NCCL's warning"
            if message.kind == "nccl_warning"
            else "then"
            if not first
            else "first error"
            if is_fatal(message) and self.is_a_cause
            else "seen"
        )
        return f"{label}{f' ({who})' * bool(who)}: {units.shortened(message.text, MAX_QUOTE)}"

    def _others(self) -> list[str]:
        own = {m.rank for m in self.told if m.kind == self.message.kind and m.rank is not None}
        waiting = {m.rank for m in self.told if _of(m).role == "victim" and m.rank is not None} - own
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
    return signature.action.replace("{host}", host).replace("{subject}", subject)


def _of(message: JobMessage) -> Signature:
    return signatures()[message.kind]


def find_first_error(
    messages: Sequence[JobMessage], signs: Sequence[JobMessage], since: float, *, at_start: bool
) -> FirstError | None:
    """`messages` are an attempt's last, `signs` all of the job's, and `since` is when it last worked."""
    told = [message for message in messages if is_fatal(message)]
    if not told:
        return None
    chain = [_first(told)]
    candidates = [
        message
        for message in signs
        if message.kind in signatures() and not is_fatal(message)
        if _of(message).owner == "setup" or message.ts >= since - SIGN_WITHIN_S
    ]
    while behind := [
        message
        for message in (*told, *candidates)
        if _of(message).is_cause_of(chain[0].kind, at_start=at_start)
        and message.kind not in {m.kind for m in chain}
    ]:
        chain.insert(0, min(behind, key=lambda message: _of(message).role != "error"))
    if chain[0].kind.startswith("nccl_") and _of(chain[0]).owner == "unknown":
        # PyTorch only passes on NCCL's code. NCCL's own warning says what failed.
        warnings = [message for message in signs if message.kind == "nccl_warning" and message.ts >= since]
        chain += [
            message for message in warnings if (message.ts, message.line) <= (chain[0].ts, chain[0].line)
        ][-1:]
    chain[0] = _placed(
        chain[0], [m for m in chain[1:] if _of(m).role == "error" and _of(m).cause not in _OF_NO_HOST], told
    )
    return FirstError(chain[0], _of(chain[0]).read(at_start=at_start), chain[1:], told, at_start)


def _placed(error: JobMessage, symptoms: list[JobMessage], told: list[JobMessage]) -> JobMessage:
    """An error without its rank and host has them where it is repeated, or in the launcher's note."""
    explains_a_death = is_fatal(error) or _of(error).owner != "setup"
    if error.host or _of(error).role == "victim" or not explains_a_death:
        return error
    # After a time-out, the first to exit is one that waited.
    waited = any(_of(message).cause is Cause.STALLED_RANK for message in told)
    notes = [message for message in told if _of(message).role == "exit" and not waited]
    for other in (*(message for message in told if message.kind == error.kind), *symptoms, *notes):
        if other.host and (error.rank is None or error.rank == other.rank):
            return replace(error, rank=other.rank, host=other.host)
    return error


def _first(told: list[JobMessage]) -> JobMessage:
    waiting: set[int | None] = set()
    exited = False
    specific = [m for m in told if _of(m).role == "exit" and m.kind != "exit_code"]
    for message in told:
        signature = _of(message)
        hung = (
            any(_of(m).cause is Cause.STALLED_RANK for m in told[: told.index(message)])
            if signature.cause in ENDED_FROM_OUTSIDE
            else False
        )
        if signature.cause in ENDED_FROM_OUTSIDE:
            if hung or (exited and signature.role == "stop"):
                break
            return message
        # A rank that has lost its peers goes on to raise errors of its own.
        follows = message.rank in waiting and (message.rank is not None or signature.role == "exception")
        # After an exit, an exception is the launcher's, unless the launcher quotes it as a rank's.
        is_own = not exited or (message.rank is not None and not specific)
        if not follows and (signature.role == "error" or (signature.role == "exception" and is_own)):
            return message
        if signature.role == "victim" and signature.cause is not Cause.KILLED:
            waiting.update(
                {message.rank, None} if signature.cause is Cause.STALLED_RANK else {message.rank} - {None}
            )
        exited |= signature.role == "exit"
    # A process that a signal ended before the others noticed is the cause; later, it is the clean-up.
    victims = [m for m in told if _of(m).role == "victim" and _of(m).cause is not Cause.KILLED]
    timed_out = any(_of(message).cause is Cause.STALLED_RANK for message in victims)
    signalled = [m for m in told if _of(m).role == "exit" and m.kind in ("exit_sigsegv", "exit_sigbus")]
    if signalled and not timed_out:
        return signalled[0]
    terminated = [m for m in told[:1] if _of(m).cause is Cause.KILLED]
    first = told[0]
    return next(iter([m for m in specific if m is first] or victims or terminated or specific), first)
