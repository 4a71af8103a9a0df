import threading
from concurrent.futures import ThreadPoolExecutor

from fabriclens.api.app import create_app
from fabriclens.api.authentication import Authenticator
from tests.api.test_access import ACCESS, TOKENS, caller
from tests.support import T0, store


def test_a_users_question_delays_no_health_check(backend, monkeypatch):
    store(backend, port_samples=[{"ts": T0, "interval_s": 10, "device": "n1", "port": "p"}])
    entered, release, nodes = threading.Event(), threading.Event(), backend.node_answers.nodes

    def held(query):
        if query.nodes == "slow":
            entered.set()
            release.wait(120)
        return nodes(query)

    monkeypatch.setattr(backend.node_answers, "nodes", held)
    with (
        caller(create_app(backend, authenticator=Authenticator(ACCESS)), "alice") as http,
        ThreadPoolExecutor() as pool,
    ):
        try:
            pool.submit(http.get, "/api/v1/nodes?nodes=slow")
            assert entered.wait(60)
            agent = {"Authorization": f"Bearer {TOKENS['agent']}"}
            assert pool.submit(http.get, "/api/v1/nodes?nodes=n1", headers=agent).result(60).is_success
        finally:
            release.set()
