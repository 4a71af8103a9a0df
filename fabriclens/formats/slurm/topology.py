"""topology.conf and `scontrol show topology`. They name no ports, so their links are only a sketch."""

import re

from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.slurm.entries import expand_hosts

DEFINITION = re.compile(r"^\s*(SwitchName|BlockName)=", re.MULTILINE | re.IGNORECASE)


def read_topology(text: str, origin: Origin) -> Parsed:
    parsed = Parsed("slurm-topology", details={"switches": {}, "blocks": {}, "block_sizes": []})
    roles: dict[str, str] = {}
    for line in re.sub(r"\\\r?\n", "", text).splitlines():
        fields = {key.lower(): value for key, value in re.findall(r"(\w+)=(\S+)", line.partition("#")[0])}
        try:
            hosts, children = (list(expand_hosts(fields.get(key, ""))) for key in ("nodes", "switches"))
            if "switchname" in fields:
                # scontrol lists every node below an upper switch too.
                members = {"switches": children} if children else {"hosts": hosts}
                parsed.details["switches"][fields["switchname"]] = members
                roles |= dict.fromkeys((fields["switchname"], *children), "switch")
            elif "blockname" in fields:
                parsed.details["blocks"][fields["blockname"]] = hosts
            elif "blocksizes" in fields:
                parsed.details["block_sizes"] = [int(size) for size in fields["blocksizes"].split(",")]
            else:
                parsed.skipped += bool(line.partition("#")[0].strip())
        except ValueError:
            parsed.skipped += 1
        else:
            roles |= dict.fromkeys(hosts, "host")
    parsed.records["devices"] = [{"device": device, "role": role} for device, role in roles.items()]
    parsed.records["links"] = [
        {"device": switch, "port": f"to-{below}", "peer_device": below, "peer_port": f"to-{switch}"}
        | {"planned": 1, "medium": "sketch", "observed": origin.time}
        for switch, members in parsed.details["switches"].items()
        for below in members.get("switches") or members["hosts"]
    ]
    return parsed
