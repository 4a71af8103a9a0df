"""What the log shows to be wrong from the start. Its cost was not measured, so it is a lead."""

from collections import defaultdict
from collections.abc import Collection

from fabriclens.correlator.training.deaths import has_role
from fabriclens.correlator.training.first_error import advice
from fabriclens.correlator.training.step_log import StepLog
from fabriclens.formats.signatures import signatures
from fabriclens.model import units
from fabriclens.model.answers.verdict import Finding, Location
from fabriclens.model.causes import Cause
from fabriclens.store.queries.job_logs import JobMessage

UNMEASURED = "What this costs was not measured; a run without it, given as --baseline, would show that."


def find_leads(log: StepLog, nics: Collection[str]) -> list[Finding]:
    """`nics` are those that the job sent through."""
    found: dict[str, list[JobMessage]] = defaultdict(list)
    for message in log.messages:
        # Most hosts have a NIC of another kind, and do no harm by that.
        unused = message.kind == "unlike_nic" and not set(message.subject.split(",")) & set(nics)
        if has_role(message, "lead") and not unused:
            found[message.kind].append(message)
    findings = []
    for kind, messages in found.items():
        signature, hosts = signatures()[kind], sorted({message.host for message in messages} - {""})
        findings.append(
            Finding(
                cause=signature.cause.value,
                title=signature.title,
                signature=kind,
                location=Location(device=hosts[0]) if len(hosts) == 1 else None,
                intervals=[log.loss(log.span)],
                confidence="medium" if signature.cause is Cause.TRANSPORT_FALLBACK else "low",
                evidence=[f"{units.listing(hosts)}: " * bool(hosts) + messages[0].text, signature.meaning],
                is_not=signature.is_not or None,
                action=advice(signature, messages[0]),
            )
        )
    return findings


def explain_fallback(log: StepLog, finding: Finding) -> None:
    """NCCL's earlier lines say why it took sockets. The table lists the more specific ones first."""
    seen = {message.kind: message for message in reversed(log.messages)}
    reasons = (s for s in signatures().values() if s.id in seen and s.is_cause_of(Cause.TRANSPORT_FALLBACK))
    if "TCP" in finding.evidence[0] and (reason := next(reasons, None)):
        finding.title, finding.signature, finding.is_not = reason.title, reason.id, reason.is_not or None
        finding.evidence += [seen[reason.id].text, reason.meaning]
        finding.action = advice(reason, seen[reason.id])


def hints(log: StepLog) -> list[str]:
    """Many a healthy job has one of these, so they make no finding."""
    seen = (signatures().get(kind) for kind in dict.fromkeys(message.kind for message in log.messages))
    return [f"It runs with {s.title}. {s.meaning} {s.action}" for s in seen if s and s.role == "hint"]


def shared_memory_doubts(log: StepLog) -> list[str]:
    hosts = sorted({message.host for message in log.messages if message.kind == "shared_memory"})
    if not hosts:
        return []
    return [
        f"The GPUs of {units.listing(hosts)} talk through shared memory, which is slow if NVLink joins them. "
        "The output of `nvidia-smi topo -m`, beside the log, would show that (on AMD: `amd-smi topology`)."
    ]
