"""The counters of a subnet's nodes, within a time limit. No counter is ever reset.

`ibqueryerrors` asks port after port, and waits up to 3 s for each that is silent, so one hung switch would
cost the poll of all. Each switch therefore gets a `perfquery` of its own. Adapters are too many for a process
each, and get one only if `ibqueryerrors` did not read them.
"""

import os
import re
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from fabriclens.formats.infiniband.counters import ERRORS, parse_perfquery, parse_query_errors
from fabriclens.formats.infiniband.subnet import End
from fabriclens.formats.infiniband.unanswered import query_failures
from fabriclens.model.errors import UnavailableError

T = TypeVar("T")
Run = Callable[[Sequence[str]], str]
AT_ONCE = 6  # each node gets one query at a time, so this only bounds the processes
ADAPTER_TIMEOUT_MS = 100  # one that is slower is asked again by itself, with the usual second
SWEEPS_AFTER_FAILURE = 10  # until the adapters are asked together again; a time-out costs half a poll
_HAS_EXTENDED_COUNTERS = 0x600
_NO_ERRORS = dict.fromkeys(ERRORS, 0)


class Target(NamedTuple):
    guid: str
    lid: int
    ports: tuple[int, ...]
    port_guids: tuple[str, ...]
    is_switch: bool


class Answer(NamedTuple):
    after_s: float
    """From the start of the sweep."""
    ports: dict[int, dict[str, int]]

    def is_whole(self, target: Target) -> bool:
        return all("SymbolErrorCounter" in self.ports.get(port, ()) for port in target.ports)


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's, this thread does not hold up the exit."""
    future: Future[T] = Future()

    def settle() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    return future


class Sweep:
    def __init__(self, run: Run, clock: Callable[[], float]) -> None:
        self._run, self._clock = run, clock
        self.cache: Path | None = None
        """That of `ibnetdiscover`, which spares each query a discovery of its own."""
        self._turns: dict[Target, int] = {}
        self._sweeps = self._singly_until = 0

    def answers(self, targets: Sequence[Target], limit_s: float) -> dict[Target, Answer]:
        """A node that the time did not reach is left out, and comes sooner next time."""
        began, adapters = self._clock(), [target for target in targets if not target.is_switch]
        together = in_background(lambda: self._together(adapters, began))
        answers = self._singly([target for target in targets if target.is_switch], began, limit_s)
        answers |= together.result()
        answers |= self._singly([target for target in adapters if target not in answers], began, limit_s)
        self._sweeps += 1
        # A silent node waits a turn longer, since it takes the time of hundreds.
        turns = {target: self._sweeps + (not answer.ports) for target, answer in answers.items()}
        self._turns = {target: turns.get(target, self._turns.get(target, 0)) for target in targets}
        return answers

    def _together(self, adapters: Sequence[Target], began: float) -> dict[Target, Answer]:
        if self._sweeps < self._singly_until:
            return {}
        command = ["ibqueryerrors", "--ca", "--skip-sl", "-t", str(ADAPTER_TIMEOUT_MS)]
        command += [
            "--threshold-file",
            os.devnull,
            *(["--load-cache", str(self.cache)] if self.cache else []),
        ]
        listing = in_background(lambda: self._run(command))
        try:
            counted, after_s = self._run([*command, "--counters"]), (self._clock() - began) / 2
            listed = listing.result()
        except UnavailableError:
            self._singly_until = self._sweeps + SWEEPS_AFTER_FAILURE
            return {}
        (traffic, _), (errors, _) = map(parse_query_errors, (counted, listed))
        # It lists no port without errors, and none that failed to answer.
        if "## Summary" not in listed or query_failures(listed) > query_failures(counted):
            return {}
        answers = {}
        for target in adapters:
            ends = {
                End(target.guid, n): End(guid, n)
                for n, guid in zip(target.ports, target.port_guids, strict=True)
            }
            if traffic.keys() >= ends.keys():
                ports = {
                    end.port: _NO_ERRORS | errors.get(own, {}) | traffic[end] for end, own in ends.items()
                }
                answers[target] = Answer(after_s, ports)
        return answers

    def _singly(self, targets: Sequence[Target], began: float, limit_s: float) -> dict[Target, Answer]:
        waiting, answers = deque(sorted(targets, key=lambda target: self._turns.get(target, 0))), {}

        def work() -> None:
            with suppress(IndexError):
                while (asked := self._clock()) - began < limit_s:
                    target = waiting.popleft()
                    ports = self._ask(target)
                    answers[target] = Answer((asked + self._clock()) / 2 - began, ports)

        for worker in [in_background(work) for _ in range(AT_ONCE)]:
            worker.result()
        return answers

    def _ask(self, target: Target) -> dict[int, dict[str, int]]:
        """Older devices keep their errors only among the basic counters, and the oldest their traffic too."""
        extended = self._query(target, "-x")
        wide = parse_perfquery(extended)
        is_silent = not wide and "perfextquery" not in extended
        if is_silent or any("SymbolErrorCounter" in values for values in wide.values()):
            return {int(port): values for (_, port), values in wide.items()}
        basic = self._query(target)
        mask = re.search(r"CapMask: (0x[0-9A-Fa-f]+)", basic)
        # The narrow counters of traffic do not continue the wide ones.
        is_narrow = mask and not int(mask[1], 16) & _HAS_EXTENDED_COUNTERS
        both = parse_perfquery(extended + basic)
        return {int(port): it for (lid, port), it in both.items() if is_narrow or (lid, port) in wide}

    def _query(self, target: Target, *options: str) -> str:
        """It stops at the first port that is silent."""
        try:
            return self._run(["perfquery", *options, str(target.lid), ",".join(map(str, target.ports))])
        except UnavailableError:
            return ""
