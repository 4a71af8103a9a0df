"""Try each of this node's sources once."""

import threading
import time

from fabriclens.collectors.base import Collector, Outcome
from fabriclens.collectors.node.assembly import node_collectors
from fabriclens.collectors.node.privileges import PRIVILEGES
from fabriclens.config import AgentConfig
from fabriclens.model.answers.reports import Check

TIMEOUT_S = 20  # as long as the slowest collector waits for its source


def check_node(config: AgentConfig) -> list[Check]:
    outcomes = try_all(node_collectors(config), TIMEOUT_S)
    outcomes |= {name: Outcome("absent", "It is switched off in agent.disable.") for name in config.disable}
    for privilege in PRIVILEGES if config.role == "host" else ():
        held = Outcome("works", f"It shows {privilege.adds}.")
        outcomes[privilege.names] = held if privilege.held else Outcome("absent", privilege.remedy)
    return [
        Check(source=name, state=o.state, devices=[config.name], text=o.text) for name, o in outcomes.items()
    ]


def try_all(collectors: list[Collector], timeout_s: float) -> dict[str, Outcome]:
    outcomes = {c.name: Outcome("failed", f"It gave no answer in {timeout_s:g} s.") for c in collectors}

    def attempt(collector: Collector) -> None:
        outcomes[collector.name] = collector.attempt(time.time())

    threads = [threading.Thread(target=attempt, args=(collector,), daemon=True) for collector in collectors]
    deadline = time.monotonic() + timeout_s
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(outcomes)
