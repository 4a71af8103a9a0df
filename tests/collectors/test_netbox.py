"""Against a stand-in that pages and refuses as NetBox 4.6 does, with the interfaces of a real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from pydantic import ValidationError

from fabriclens.collectors.fabric.assembly import fabric_collectors
from fabriclens.collectors.runtime.fact_tracker import FactTracker
from fabriclens.collectors.runtime.loop import state_file
from fabriclens.config import Config
from fabriclens.config.clear_text import check_sources
from fabriclens.model.errors import BadInputError
from fabriclens.model.questions.queries import TopologyQuery
from tests.support import FIXTURES, T0, store

INTERFACES = json.loads((FIXTURES / "netbox/interfaces.json").read_text())["results"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(query := parse_qs(urlsplit(self.path).query))
        status, reply = self.server.instead(query) or self._answer(query)
        self.send_response(status)
        self.send_header("Location", f"{self.server.elsewhere}/login?next=secret")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode() if reply else b"<html>")

    def _answer(self, query):
        if not self.path.startswith("/netbox/api/dcim/interfaces/?"):
            return 404, None
        if self.headers["Authorization"] != "Token nbt_key.secret":
            return 403, {"detail": "Invalid v2 token"}
        if not set(query.get("site", ())) <= {"dc1", "dc2"}:
            return 400, {"site": ["Select a valid choice."]}
        rows = [row for row in self.server.rows if row["id"] > int(query["id__gt"][0])]
        size = min(int(query["limit"][0]), self.server.max_page_size)
        return 200, {"next": self.server.elsewhere if rows[size:] else None, "results": rows[:size]}

    def log_message(self, *_):
        pass


@pytest.fixture
def servers():
    """NetBox, and another that its links and redirects name."""
    with HTTPServer(("127.0.0.1", 0), Handler) as own, HTTPServer(("127.0.0.1", 0), Handler) as other:
        for server in (own, other):
            server.asked, server.rows, server.max_page_size, server.instead = (
                [],
                INTERFACES,
                1000,
                lambda _: None,
            )
            server.elsewhere = f"http://127.0.0.1:{other.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield own, other
        own.shutdown()
        other.shutdown()


def collector(server, state, path="/netbox", **settings):
    (token := state / "token").write_text("nbt_key.secret\n")
    own = {"url": f"http://127.0.0.1:{server.server_port}{path}", "token": f"file:{token}"} | settings
    [netbox] = fabric_collectors(Config(state=state, collect={"netbox": own}))
    return netbox


def ends(links):
    return {f"{it['device']} {it['port']} {it['peer_device']} {it['peer_port']}" for it in links}


def test_pages_are_joined_and_their_links_never_followed(servers, tmp_path):
    own, other = servers
    whole = collector(own, tmp_path).read(T0)
    own.max_page_size = 7
    paged = collector(own, tmp_path, "/netbox/api/", filters={"site": ["dc1", "dc2"]}).read(T0)
    assert (paged, len(whole.records["links"])) == (whole, 10)
    assert ([query.get("site") for query in own.asked], other.asked) == ([None, *[["dc1", "dc2"]] * 5], [])
    assert "n9 eth0 ends in a patch panel" in whole.limits[0]


def test_four_thousand_cables_take_nine_requests(servers, tmp_path):
    own, _ = servers
    cables = [((f"n{n // 8}", f"eth{n % 8}"), (f"leaf{n // 32}", f"swp{n % 32}")) for n in range(4096)]
    ports = [[{"device": {"name": device}, "name": name} for device, name in cable] for cable in cables]
    both_ways = enumerate([*ports, *map(reversed, ports)], start=1)
    own.rows = [
        INTERFACES[2] | near | {"id": n, "connected_endpoints": [far]} for n, (near, far) in both_ways
    ]
    assert (len(collector(own, tmp_path).read(T0).records["links"]), len(own.asked)) == (4096, 9)


@pytest.mark.parametrize(
    ("settings", "instead", "words"),
    [
        ({"token": "old"}, None, "(Invalid v2 token); set collect.netbox.token"),
        ({"path": ""}, None, "404 and no JSON; set collect.netbox.url"),
        ({"filters": {"site": "DC1"}}, None, "mend collect.netbox.filters"),
        ({}, (302, None), "the token does not follow it to http://127.0.0.1"),
        ({}, (200, None), "200 and no JSON"),
        ({}, (200, {"results": []}), "NetBox lists no path"),
        ({}, (200, {"next": "more", "results": INTERFACES}), "pages overlap"),
    ],
)
def test_a_mistake_is_named_with_its_setting(servers, tmp_path, settings, instead, words):
    own, other = servers
    own.instead = lambda _: instead
    outcome = collector(own, tmp_path, **settings).attempt(T0)
    assert (outcome.state, other.asked) == ("failed", [])
    assert words in outcome.text
    assert "secret" not in outcome.text


def test_a_config_that_would_leak_the_token_or_read_every_site_is_refused():
    with pytest.raises(ValidationError, match="is none of region, site_group, site"):
        Config(collect={"netbox": {"url": "https://127.0.0.1", "filters": {"sight": "dc1"}}})
    with pytest.raises(BadInputError, match="in the clear"):
        check_sources(Config(collect={"netbox": {"url": "http://far.invalid", "token": "secret"}}))


def test_the_plan_follows_netbox_and_ends_no_discovered_cable(servers, tmp_path, backend):
    own, _ = servers
    netbox, tracker = (
        collector(own, tmp_path),
        FactTracker(state_file(Config(state=tmp_path), "collect", "netbox")),
    )

    def poll(source, now):
        news = tracker.news(source.read(now), now)["links"]
        store(backend, links=[link | {"source": "netbox"} for link in news])
        return ends(link for link in news if link.get("end"))

    def problems(time):
        return [(it.kind, str(it.location)) for it in backend.topology(TopologyQuery(at=time)).problems]

    seen = {"device": "leaf1", "port": "swp2", "peer_device": "n2", "peer_port": "eth0", "source": "lldp"}
    store(backend, links=[seen])
    poll(netbox, T0)
    assert len(problems(T0 + 1)) == 9
    own.max_page_size, own.instead = 7, lambda query: query["id__gt"] != ["0"] and (502, None)
    assert netbox.attempt(T0 + 10).reading is None
    own.rows, own.instead = [row for row in INTERFACES if row["id"] not in (3, 5)], lambda _: None
    assert poll(netbox, T0 + 20) == ends([seen])
    [left_the_config] = fabric_collectors(Config(state=tmp_path))
    assert len(poll(left_the_config, T0 + 30)) == 9
    assert (problems(T0 + 31), backend.topology(TopologyQuery(at=T0 + 31)).links) == ([], 1)
