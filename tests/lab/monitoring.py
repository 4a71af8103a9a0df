"""What a site runs by itself: snmpd and sFlow on the switches, node_exporter and Prometheus."""

import json

from tests.lab.machines import FOLDER, MANAGEMENT_IPS, NODES, SWITCHES, run_on, start_on, wait_for

COMMUNITY = "lab"
SFLOW = f"{MANAGEMENT_IPS['ctl']}:6343"
PROMETHEUS = "127.0.0.1:9090"
_CACHE_TIMEOUT_OF_IF_TABLE = "1.3.6.1.4.1.8072.1.5.3.1.2.1.3.6.1.2.1.2.2"


def _ports(switch, cables):
    return {port: cable for cable in cables for device, port in cable.ends if device == switch}


def start_snmp(cables):
    """Before lldpd, which serves LLDP-MIB through it."""
    for switch in SWITCHES:
        # A veth calls itself 10 Gb/s, however it is shaped.
        speeds = "".join(f"interface {p} 6 {c.mbit * 10**6}\n" for p, c in _ports(switch, cables).items())
        config = FOLDER / f"snmpd-{switch}.conf"
        config.write_text(
            f"agentaddress udp:{MANAGEMENT_IPS[switch]}:161\nrwcommunity {COMMUNITY} 10.77.0.0/24\n"
            "master agentx\nagentXSocket /run/agentx\nagentXPerms 0777 0755\n"
            f"dontLogTCPWrappersConnects yes\n{speeds}"
        )
        settings = ("MIBS=", f"SNMP_PERSISTENT_DIR={FOLDER}/snmp-{switch}")
        start_on(switch, "snmpd", "env", *settings, "snmpd", "-f", "-Lo", "-C", "-c", config, "-I", "-smux")
    for switch in SWITCHES:
        command = (
            "env",
            "MIBS=",
            f"SNMP_PERSISTENT_DIR={FOLDER}/snmp",
            "snmpset",
            "-v2c",
            "-c",
            COMMUNITY,
            "-t.2",
            switch,
        )
        wait_for(lambda c=command: run_on("ctl", *c, _CACHE_TIMEOUT_OF_IF_TABLE, "i", 0), "snmpd's start")


def start_sflow(cables):
    for switch in SWITCHES:
        indexes = {link["ifname"]: link["ifindex"] for link in json.loads(run_on(switch, "ip", "-j", "link"))}
        ports, config = FOLDER / f"pmacct-{switch}.map", FOLDER / f"pmacct-{switch}.conf"
        ports.write_text(
            "".join(f"ifindex={indexes[p]} ifname={p} direction=in\n" for p in _ports(switch, cables))
        )
        config.write_text(
            f"daemonize: false\nplugins: sfprobe\nsampling_rate: 64\nsnaplen: 128\n"
            f"sfprobe_receiver: {SFLOW}\n"
            f"sfprobe_agentip: {MANAGEMENT_IPS[switch]}\npcap_ifindex: map\npcap_interfaces_map: {ports}\n"
        )
        start_on(switch, "pmacctd", "pmacctd", "-f", config)


def start_prometheus():
    collectors = ("disable-defaults", "netdev", "netclass", "qdisc", "netdev.address-info")
    for machine in (*NODES, *SWITCHES):
        options = (f"--web.listen-address={MANAGEMENT_IPS[machine]}:9100", "--web.disable-exporter-metrics")
        start_on(
            machine,
            "node-exporter",
            "prometheus-node-exporter",
            *options,
            *(f"--collector.{c}" for c in collectors),
        )
    targets = [{"targets": [f"{machine}:9100" for machine in (*NODES, *SWITCHES)]}]
    scrapes = [{"job_name": "node", "scrape_interval": "2s", "static_configs": targets}]
    (FOLDER / "prometheus.yml").write_text(json.dumps({"scrape_configs": scrapes}))
    options = (f"--config.file={FOLDER}/prometheus.yml", f"--storage.tsdb.path={FOLDER}/prometheus")
    start_on("ctl", "prometheus", "prometheus", *options, f"--web.listen-address={PROMETHEUS}")
