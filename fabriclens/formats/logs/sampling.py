"""The lines of a log. Of a huge one, each wording that recurs very often is sampled evenly."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TextIO

from fabriclens.formats.logs.lines import MAX_LINE
from fabriclens.formats.signatures import may_match

BLOCK_LENGTH = 1 << 21
SAMPLED_FROM_LINES = 250_000  # a shorter log is read whole
MAX_LINES = 100_000  # about this many are read in full, apart from those of rare wordings
RARE_LINES = 300  # a wording with no more lines may be an error's, and is never sampled
MAX_WORDINGS = 200_000  # bounds the memory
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
        while text := self._stream.read(BLOCK_LENGTH):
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
            self._seen = Counter({wording: n for wording, n in self._seen.items() if n > RARE_LINES})
        self._seen.update(here := Counter(wordings))
        common = [wording for wording in here if self._seen[wording] > RARE_LINES]
        quota = max(RARE_LINES, MAX_LINES / (len(common) or 1))
        strides = {wording: math.ceil(self._seen[wording] / share / quota) for wording in common}
        next_in = {wording: 1 for wording, stride in strides.items() if stride > 1}
        kept: list[bytes] = []
        skipped, after_rare = None, False
        for line, wording in zip(lines, wordings, strict=True):
            lines_to_go = next_in.get(wording)
            if lines_to_go is None:
                seen = self._seen[wording]
                self._unique += seen == 1
                if seen == 1 and self._unique > MAX_LINES and not may_match(line):
                    # Free text, such as a model's answers.
                    continue
                # The lines around a rare one are the last before a crash, or the first after it.
                if seen <= RARE_LINES:
                    kept += [skipped] if skipped else []
                    skipped, after_rare = None, True
                kept.append(line)
            elif lines_to_go > 1 and not (after_rare and line):
                next_in[wording], skipped = lines_to_go - 1, line or skipped
            else:
                next_in[wording] = 1 if _NEVER_SAMPLED.search(line) else strides[wording]
                skipped, after_rare = None, after_rare and not line
                kept.append(line)
        return [*kept, skipped] if skipped else kept
