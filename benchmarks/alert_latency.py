"""Time from a fault in the lab to its webhook: python -m benchmarks.alert_latency. Needs root."""

import argparse
import random
import time

from fabriclens.model.causes import NETWORK_CAUSES
from tests.lab import control, faults, slurm
from tests.lab.machines import wait_for
from tests.lab.paging import paging, received

NODES = ("n1", "n3")
FAULTS = ("loss", "slow", "down")


def measure(kind, link):
    def heard(event):
        return [(at, body["data"]) for at, body in received("/webhook")[known:] if body["type"] == event]

    known, inject = len(received("/webhook")), faults.FAULTS[kind]
    inject(link)
    began = time.time()
    try:
        at, incident = wait_for(lambda: heard("incident.opened"), "the page")[0]
    finally:
        inject(link, clear=True)
    wait_for(lambda: len(heard("incident.resolved")) == len(heard("incident.opened")), "its end", 200)
    print(
        f"{kind:5} {link:12} {at - began:5.1f} s  {len(heard('incident.opened'))} sent: "
        f"{incident['summary']}",
        flush=True,
    )
    return at - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=["loss", "down"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    links = [f"{node}:eth0" for node in NODES] + ["leaf1:up1", "leaf2:up1"]
    control.up()
    try:
        with paging(sorted(map(str, NETWORK_CAUSES)), resolve_after_s=4, niceness=0):
            job, times = slurm.train(NODES), []
            for turn in range(options.rounds):
                for kind in options.faults:
                    slurm.wait_for_steps(job, 100)
                    # Anywhere between two detection passes.
                    time.sleep(random.uniform(0, 3))
                    times.append(measure(kind, links[(turn + options.faults.index(kind)) % len(links)]))
        print(f"from fault to webhook: {min(times):.1f} s to {max(times):.1f} s, over {len(times)} faults")
    finally:
        control.down()


if __name__ == "__main__":
    main()
