"""The lines of a log that a signature matches, each with the rank and host that printed it."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from fabriclens.formats import signatures
from fabriclens.formats.gpu.pci import pci_name
from fabriclens.formats.logs.lines import Line
from fabriclens.formats.nccl.debug_lines import PREFIX as NCCL_PREFIX
from fabriclens.model import units

MAX_LINE, MAX_TEXT = 4000, 400
# Of each signature, this many lines are kept from the log's start and as many from its end.
MAX_OF_A_KIND = 1000
# From a traceback's last frame to its exception.
FRAME_LINES, SOURCE_LINES = 6, 3
# An exception need not be called one.
_RAISED = re.compile(r"(?!\S*Warning)(?:\w+\.)*(?:[A-Z]+[a-z\d]+){2,}: \S")
# Python prints these tracebacks and carries on.
_SURVIVED = re.compile(r"Exception (?:ignored|in thread)|--- Logging error ---|Error in atexit")
_SOURCE_CODE = re.compile(
    r"\s*(?:raise|print\w*|log\w*\.\w+|except|assert|if|elif|return|echo|\+|#(?! Out)|\"|')[ (\w]"
)
_SYSLOG_HOST = re.compile(r"\d\S* ([\w-]+)\S* [\w-]+(?:\[\d+\])?:")
_OWN_RANK = re.compile(r"\[(?:PG [^\]]*)?Rank (\d{1,7})\]")
_WAITED = re.compile(r"ran for (\d{1,12}) milliseconds|(?:after|waiting) (\d{1,12}) ?ms\b")
# A message may be glued to the end of a bar.
_BAR = re.compile(r"^[^%]*%\|.*?(?:it/s|s/it)[^\]]*\]")
_GLOG_HEADING = re.compile(r"\[?[IWEF]\d{3,4} [\d:.]+ (?:\d+ )?\S+:\d+\] ")
# torchrun's closing report, one field to a line.
_REPORTED = re.compile(r" {1,3}(host|rank) +: (\S+)")
# It ends in the first traceback, indented.
_ROOT_CAUSE = "Root Cause (first observed failure)"


@dataclass(slots=True)
class Message:
    position: int
    kind: str
    stamp: float | None = None
    text: str | None = None
    rank: int | None = None
    host: str | None = None
    subject: str | None = None
    waited_s: float | None = None
    task: int | None = None
    pid: int | None = None
    raised: bool = False
    """It ends a traceback."""


class Messages:
    """Of one file."""

    def __init__(self) -> None:
        self._first: dict[str, list[Message]] = defaultdict(list)
        self._last: dict[str, deque[Message]] = defaultdict(lambda: deque(maxlen=MAX_OF_A_KIND))
        self._surviving: Counter[str] = Counter()
        self._last_frame = -FRAME_LINES
        self._reported_host: str | None = None
        self._reported_rank: int | None = None
        self._in_root_cause = False
        self.hosts_of_ranks: dict[int, str] = {}

    def all(self) -> list[Message]:
        kept = (message for kinds in (self._first, self._last) for kind in kinds.values() for message in kind)
        return sorted(kept, key=lambda message: message.position)

    def add(self, message: Message) -> None:
        first = self._first[message.kind]
        (first if len(first) < MAX_OF_A_KIND else self._last[message.kind]).append(message)

    def drop_exceptions(self, before: int) -> None:
        """Unless a launcher confirms a death."""
        table = signatures.signatures()
        if any(kind in table and table[kind].role == "exit" for kind in self._first):
            return
        for kind in (kind for kind in self._first if kind in table and table[kind].role == "exception"):
            self._first[kind] = [
                m for m in (*self._first[kind], *self._last.pop(kind, ())) if m.position >= before
            ]

    def feed(self, line: Line) -> signatures.Signature | None:
        text = line.text[:MAX_LINE]
        while "%|" in text and (bar := _BAR.match(text)):
            text = text[bar.end() :]
        self._in_root_cause = text.startswith(_ROOT_CAUSE) or (self._in_root_cause and text[:1] != "=")
        if text[:1] == " " and (reported := _REPORTED.match(text)):
            self._note_report(*reported.groups())
        elif text.startswith('  File "'):
            self._last_frame = line.position
            # No thread's traceback passes through the main module's top level.
            if text.endswith("in <module>") and "site-packages" not in text and "<string>" not in text:
                del self._surviving[line.writer]
        elif _SURVIVED.match(text):
            self._surviving[line.writer] += 1
        if self._in_root_cause:
            text, line = text.removeprefix("  "), replace(line, rank=self._reported_rank)
        found = signatures.match(text)
        if not found and line.position - self._last_frame <= SOURCE_LINES and _RAISED.match(text):
            found = signatures.Match(signatures.signatures()["python_exception"], {"subject": text})
        if not found or (found.signature.role != "hint" and _SOURCE_CODE.match(text)):
            return None
        if self._surviving[line.writer] and found.signature.ends_a_job:
            self._surviving[line.writer] -= 1
            if found.signature.role != "exit":
                return None
        self.add(message := _message(line, text, found))
        message.raised = line.position - self._last_frame <= FRAME_LINES and found.signature.ends_a_job
        return found.signature

    def _note_report(self, name: str, value: str) -> None:
        if name == "host":
            self._reported_host = value
        elif self._reported_host and value.isdecimal() and len(value) < 8:
            self._reported_rank = int(value)
            self.hosts_of_ranks[int(value)] = self._reported_host


def _message(line: Line, text: str, found: signatures.Match) -> Message:
    groups, nccl = found.groups, NCCL_PREFIX.search(text)
    syslog = _SYSLOG_HOST.search(text[:80]) if "kernel:" in text else None
    own_rank, waited = _OWN_RANK.search(text), _WAITED.search(text)
    said = groups.get("rank", "")
    # A launcher's line speaks of another process; PyTorch's own "[Rank 1]" counts within a group.
    ranks = [int(said) if said.isdecimal() and len(said) < 8 else None, line.rank]
    ranks = ranks if found.signature.role == "exit" else [*reversed(ranks), own_rank and int(own_rank[1])]
    subject = groups.get("subject", "").strip()
    return Message(
        line.position,
        found.signature.id,
        line.stamp,
        units.shortened(
            " ".join(_GLOG_HEADING.sub("", text[nccl.end(3) + 1 if nccl else 0 :]).split()), MAX_TEXT
        ),
        next((rank for rank in ranks if rank is not None), None),
        groups.get("host") or (nccl and nccl[1]) or line.host or (syslog and syslog[1]) or None,
        (len(subject) < 20 and pci_name(subject)) or units.shortened(subject, MAX_TEXT // 2) or None,
        int(waited[1] or waited[2]) / 1000 if waited and found.signature.role == "victim" else None,
        line.task,
        int(nccl[2]) if nccl else None,
    )


def place(
    messages: Iterable[Message],
    hosts_of_ranks: Mapping[int, str],
    ranks_of_pids: Mapping[tuple[str, int], int],
) -> None:
    """Fill in each rank and host that the job's other lines give."""
    messages = list(messages)
    # Slurm says on which host a task ended. A task is a rank, unless it is a launcher of several.
    hosts_of_tasks = {m.rank: m.host for m in messages if (m.text or "").startswith("srun:") and m.host}
    labelled = [m for m in messages if m.task is not None and m.rank is not None]
    launched = any("torch.distributed.elastic" in (m.text or "") for m in messages)
    tasks_are_ranks = all(m.task == m.rank for m in labelled) if labelled else not launched
    hosts = {m.host for m in messages if m.host} | set(hosts_of_ranks.values())
    reported = set(hosts_of_ranks.values())
    for message in messages:
        if len(reported) == 1 and "torch.distributed.elastic" in (message.text or ""):
            [message.host] = reported
        if message.rank is None and message.host and message.pid:
            message.rank = ranks_of_pids.get((message.host, message.pid))
        if message.rank is None and labelled and tasks_are_ranks:
            message.rank = message.task
        if (message.text or "").startswith("srun:"):
            message.rank = message.rank if tasks_are_ranks else None
        elif not message.host and (message.rank is not None or message.task is not None):
            by_rank = hosts_of_ranks.get(-1 if message.rank is None else message.rank)
            task = (
                message.rank
                if message.task is None and (tasks_are_ranks or len(hosts) == 1)
                else message.task
            )
            message.host = by_rank or (hosts_of_tasks.get(task) if task is not None else None)
