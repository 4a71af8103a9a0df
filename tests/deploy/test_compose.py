"""The Compose file's server, started as Compose resolves it."""

import os
import subprocess
from contextlib import closing

import pytest
import yaml

from fabriclens.client import Client
from fabriclens.model.access import Credentials
from tests.deploy.containers import OLD_CLICKHOUSE, Container, add_network, build, start_clickhouse
from tests.deploy.machine import ADDRESS, NAME
from tests.deploy.probes import stored
from tests.requirements import need
from tests.support import ROOT

SECRETS = {"CLICKHOUSE_PASSWORD": "c" * 64, "AGENT_TOKEN": "a" * 64, "OPERATOR_TOKEN": "b" * 64}


def resolved(secrets):
    need("docker-compose")
    command = ["docker-compose", "--env-file", os.devnull, "-f", ROOT / "deploy/compose.yaml", "config"]
    return subprocess.run(command, env={"PATH": os.environ["PATH"]} | secrets, capture_output=True, text=True)


def mounts_of(machine, image, service):
    mounts = {"/etc/hosts": ("/etc/hosts", True)}
    for volume in service["volumes"]:
        source = volume["source"].replace(str(ROOT), "/opt/checkout")
        if volume["type"] == "volume":
            # Docker fills a new volume from the image, owner and all.
            machine.run(f"cp -a {image.root}{volume['target']} {(source := f'/run/volume-{source}')}")
        mounts[volume["target"]] = (source, volume.get("read_only"))
    return mounts | {
        place: (machine.run("install -d -m 1777 /run/t; echo -n /run/t"), False) for place in service["tmpfs"]
    }


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    assert f"{missing} is missing" in resolved(SECRETS | {missing: ""}).stderr


@pytest.mark.slow
def test_an_agent_reaches_clickhouse_through_the_server(machine):
    services = yaml.safe_load(resolved(SECRETS).stdout)["services"]
    account, service = services["clickhouse"]["environment"], services["fabriclens"]
    start_clickhouse(machine, account["CLICKHOUSE_USER"], account["CLICKHOUSE_PASSWORD"])
    machine.run(f"echo {ADDRESS} clickhouse >> /etc/hosts")
    image, (network, address) = build(machine, service["build"].get("target")), add_network(machine)
    assert (service["cap_drop"], service["security_opt"]) == (["ALL"], ["no-new-privileges:true"])
    server = Container(
        machine,
        image,
        image.entrypoint + service.get("command", image.command),
        service["environment"] | OLD_CLICKHOUSE,
        mounts_of(machine, image, service),
        image.user,
        read_only=service["read_only"],
        network=network,
    ).start()
    server.until(lambda: "serving ClickHouse at clickhouse:9000" in server.log)
    [port] = service["ports"]
    assert port["host_ip"] == "127.0.0.1"
    url = f"http://{address}:{port['target']}"

    token = server.execute("fabriclens", "token", NAME).strip()
    machine.write(
        "/run/node/fabriclens.toml",
        f'server = "{url}"\nplain_http = true\nagent_token = "{token}"\n'
        f'[agent]\nname = "{NAME}"\ninterval_s = 0.5\n',
    )
    image = build(machine, "agent")
    mounts = {"/etc/fabriclens": ("/run/node", True)}
    agent = Container(
        machine, image, image.entrypoint + image.command, {}, mounts, image.user, read_only=False
    )
    agent.start()
    with closing(Client(url, credentials=Credentials(SECRETS["OPERATOR_TOKEN"], plain_http=True))) as client:
        agent.until(lambda: stored(client, "host_samples", host=NAME))
        agent.until(lambda: stored(client, "source_states", collector="spool", state="works"))
    assert (agent.stop(), server.stop()) == (0, 0)
    assert "WARNING" not in server.log
