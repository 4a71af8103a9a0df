"""The fabric collectors that the config asks for. A protocol's library loads only if it is used."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from fabriclens.collectors.base import Collector, Reading
from fabriclens.collectors.fabric.cable_plans import CablePlans
from fabriclens.collectors.fabric.exporters import Exporters
from fabriclens.collectors.fabric.infiniband import Infiniband
from fabriclens.collectors.fabric.netbox import Netbox
from fabriclens.collectors.fabric.prometheus import Prometheus
from fabriclens.collectors.fabric.sflow import Sflow
from fabriclens.collectors.runtime.loop import state_file
from fabriclens.config import Config
from fabriclens.formats.packets.sflow_records import Directory

# How often what arrives by itself is passed on.
DRAIN_S = 2
PLANS_EVERY_S = 30  # only a file's time is looked at, until that changes


def fabric_collectors(config: Config) -> list[Collector]:
    collect, directory = config.collect, Directory(dict(config.topology.aliases))
    collectors: list[Collector] = []

    def add(
        source: str, interval_s: float, read: Callable[[float], Reading], backs_off: bool = False
    ) -> None:
        def overridden(now: float) -> Reading:
            reading = read(now)
            return replace(reading, records=config.topology.applied(reading.records))

        earlier = sum(collector.source == source for collector in collectors)
        name = f"{source}-{earlier + 1}" if earlier else source
        close = getattr(getattr(read, "__self__", None), "close", None)
        collectors.append(Collector(name, interval_s, overridden, backs_off, source, close))

    # Also once after the last plan or label has left the config, to end it.
    if collect.cable_plans or config.topology.labels or state_file(config, "collect", "plans").exists():
        add("plans", PLANS_EVERY_S, CablePlans(collect.cable_plans, config.topology).read)
    if collect.netbox:
        add("netbox", collect.netbox.interval_s, Netbox(collect.netbox).read, backs_off=True)
    elif state_file(config, "collect", "netbox").exists():
        add("netbox", PLANS_EVERY_S, lambda _: Reading(complete=frozenset({"links"})))
    if collect.gnmi:
        from fabriclens.collectors.fabric.gnmi import Gnmi

        add("gnmi", DRAIN_S, Gnmi(collect.gnmi, directory).read)
    if collect.snmp:
        from fabriclens.collectors.fabric.snmp import Snmp

        add("snmp", DRAIN_S, Snmp(collect.snmp, directory).read)
    if collect.sflow:
        add("sflow", DRAIN_S, Sflow(collect.sflow, directory).read)
    for subnet in collect.infiniband:
        add("infiniband", subnet.interval_s, Infiniband(subnet, config.topology).read)
    for server in collect.prometheus:
        asked = hashlib.sha256(f"{server.url} {server.selector}".encode()).hexdigest()[:8]
        prometheus = Prometheus(server, state_file(config, "prometheus", asked))
        add("prometheus", server.interval_s, prometheus.read, backs_off=True)
    if collect.exporters:
        add("exporters", DRAIN_S, Exporters(collect.exporters).read)
    return collectors
