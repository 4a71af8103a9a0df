"""The lines of a log. Of a huge one, each wording that recurs very often is sampled evenly."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TextIO

from fabriclens.formats.logs.lines import MAX_LINE
from fabriclens.formats.signatures import may_match

BLOCK = 1 << 21
# About this many lines are read in full, apart from those of rare wordings.
MAX_LINES = 100_000
# A shorter log is read whole.
SAMPLED_FROM_LINES = 250_000
RARE = 300
MAX_WORDINGS = 200_000
# What differs between lines of one wording: numbers, addresses, padding and bars.
_VARYING = b"0123456789abcdef .,#=>\b" + bytes(range(128, 256))
# Each of these lines counts: ranks are compared by them.
_NEVER_SAMPLED = re.compile(rb"coll_perf|- Init |Watchdog caught")


class SampledLines:
    """`share_read` tells how much of the file has been read."""

    def __init__(self, stream: TextIO, share_read: Callable[[], float]) -> None:
        self._stream, self._share_read = stream, share_read
        self._seen: Counter[bytes] = Counter()
        self.lines = self.left_out = self._unique = 0

    def __iter__(self) -> Iterator[str]:
        while text := self._stream.read(BLOCK):
            block = (text + self._stream.readline(MAX_LINE)).encode().replace(b"\r", b"\n")
            lines = block.split(b"\n")
            self.lines += len(lines)
            share = max(self._share_read(), 1e-9)
            if self.lines / share > SAMPLED_FROM_LINES:
                kept = self._sample(lines, block.translate(None, _VARYING).split(b"\n"), share)
                self.left_out += len(lines) - len(kept)
                lines = kept
            yield from (line.decode() for line in lines if line)

    def _sample(self, lines: list[bytes], wordings: list[bytes], share: float) -> list[bytes]:
        if len(self._seen) > MAX_WORDINGS:
            self._seen = Counter({wording: n for wording, n in self._seen.items() if n > RARE})
        self._seen.update(here := Counter(wordings))
        common = [wording for wording in here if self._seen[wording] > RARE]
        quota = max(RARE, MAX_LINES / (len(common) or 1))
        strides = {wording: math.ceil(self._seen[wording] / share / quota) for wording in common}
        waits = {wording: 1 for wording, stride in strides.items() if stride > 1}
        kept: list[bytes] = []
        passed_over, after_rare = None, False
        for line, wording in zip(lines, wordings, strict=True):
            wait = waits.get(wording)
            if wait is None:
                seen = self._seen[wording]
                self._unique += seen == 1
                if seen == 1 and self._unique > MAX_LINES and not may_match(line):
                    # Free text, such as a model's answers.
                    continue
                # The lines around a rare one are the last before a crash, or the first after it.
                if seen <= RARE:
                    kept += [passed_over] if passed_over else []
                    passed_over, after_rare = None, True
                kept.append(line)
            elif wait > 1 and not (after_rare and line):
                waits[wording], passed_over = wait - 1, line or passed_over
            else:
                waits[wording] = 1 if _NEVER_SAMPLED.search(line) else strides[wording]
                passed_over, after_rare = None, after_rare and not line
                kept.append(line)
        return [*kept, passed_over] if passed_over else kept
