"""Each route, on a real server."""

import socket
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

import relfit
from tests.cli.test_regression import run  # noqa: F401
from tests.serve.serving import lists, rows, served

GOOD = {"<b>age</b>": 33, "zone": "north", "new": True}


def events(client):
    return client.get("/stats").json()["events"]


def test_an_empty_recommender_learns_as_python_does(tmp_path):
    pairs = [(1, "tea"), ("1", 7), ("bob", "tea"), ("007", "\u00e9/?&"), ("bob", 2**70), (2, "7")]
    expected = relfit.Recommender()
    with served(tmp_path / "new", "--new") as client:
        assert lists(client, "anyone") == []
        assert client.post("/events", json=rows(pairs)).json() == {"accepted": 6, "repeat": False}
        for pair in pairs:
            expected.learn_one(*pair)
        for user in 1, "bob", "007", 7, "stranger":
            assert lists(client, user) == expected.recommend(user) != []
        stats = client.get("/stats").json()
        assert (stats["events"], stats["users"], stats["items"], stats["load"]) == (6, 4, 4, [[6]])
    assert relfit.load(tmp_path / "new").recommend("bob") == expected.recommend("bob")


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"user": 1}, "the item is missing"),
        ({"userId": 1, "item": 1}, "the user is missing: 'user' is not among ['userId', 'item']"),
        ({"user": "", "item": 1}, "the user is empty"),
        ({"user": True, "item": 1}, "the user must be text or an integer"),
        ({"user": 1, "item": [1]}, "the item must be text or an integer"),
        ({"user": 1, "item": 1, "time": "noon"}, "the time must be"),
        ([1, 2], "it must be an object"),
    ],
)
def test_a_bad_batch_is_refused_whole(shop, row, reason):
    before = events(shop)
    answer = shop.post("/events", json=[*rows([(1, 1), (2, 2)]), row])
    assert (answer.status_code, answer.json()["index"]) == (422, 2)
    assert answer.json()["detail"].startswith(f"row 3: {reason}")
    assert events(shop) == before


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"\xff[", 400),
        (b"[" * 10**5, 400),
        (b"{}", 422),
        (b"[%b1]" % (b"1," * 10**5), 413),
    ],
    ids=range(5),
)
def test_a_body_that_is_no_batch(shop, body, status):
    assert shop.post("/events", content=body).status_code == status


def test_a_huge_body_is_refused_before_it_is_read(shop):
    with socket.create_connection(("127.0.0.1", shop.base_url.port), timeout=30) as wire:
        wire.sendall(
            b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16000001\r\n\r\n"
        )
        assert wire.recv(100).startswith(b"HTTP/1.1 413")
    assert shop.post("/events", content=(b" " * 10**6 for _ in range(17))).status_code == 413


@pytest.mark.parametrize("query", ["", "user=1&n=0", "user=1&n=1001", "user=1&n=ten"])
def test_bad_queries(shop, query):
    answer = shop.get(f"/recommendations?{query}")
    assert answer.status_code == 422
    assert answer.json()["detail"].startswith("n: " if query else "user: ")


def test_near_misses(tariff):
    assert tariff.head("/health").status_code == 200
    answer = tariff.post("/predict/", json=[])
    assert (answer.status_code, "/predict," in answer.json()["detail"]) == (404, True)


def test_a_retried_batch_counts_once(shop):
    before, key = events(shop), {"Idempotency-Key": "order 12"}
    answers = [shop.post("/events", json=rows([(1, 2), (1, 3)]), headers=key) for _ in range(2)]
    assert [answer.json()["repeat"] for answer in answers] == [False, True]
    assert shop.post("/events", json=rows([(1, 4)]), headers=key).status_code == 409
    assert events(shop) == before + 2


def test_another_sites_page_cannot_post(shop):
    before, own = events(shop), f"localhost:{shop.base_url.port}"
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://localhost:1", "Host": own},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
    ):
        assert shop.post("/events", json=rows([(1, 1)]), headers=headers).status_code == 403
    assert events(shop) == before
    assert shop.get("/stats", headers={"Host": own, "Origin": f"http://{own}"}).status_code == 200


def test_metrics_count_requests_by_route(shop):
    shop.post("/events", json=rows([(1, 1)]))
    assert "/recommendations" in shop.get("/no/such/path").json()["detail"]
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(shop.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["relfit_recommender", "events"] == events(shop)
    assert samples["relfit_request_seconds_count", "/events", "200"] >= 1
    assert samples["relfit_request_seconds_count", "other", "404"] == 1


def test_a_token_guards_all_that_has_data(tariff):
    token = "a-long-enough-token"
    with served(tariff.path, RELFIT_TOKEN=token) as client:
        for header in "", f"Bearer {token}x", f"Basic {token}":
            for route in "/stats", "/model", "/metrics":
                assert client.get(route, headers={"Authorization": header}).status_code == 401
        assert client.post("/predict", json=[GOOD]).status_code == 401
        proxied = {"Authorization": f"Bearer {token}", "Host": "models.example"}
        assert client.post("/predict", json=[GOOD], headers=proxied).status_code == 200


def test_a_server_that_must_not_start(shop, tariff, tmp_path, run):  # noqa: F811
    for arguments, reason in [
        ([shop.path], "another server is already serving"),
        ([tariff.path, "--host", "0.0.0.0"], "needs a token"),
        ([tariff.path, "--port", str(shop.base_url.port)], "cannot listen"),
        ([tmp_path / "typo"], "cannot open"),
        ([tmp_path / "typo"], "add --new"),
        ([tmp_path / "typo", "--new", "--lambda", "1"], "is a recommender"),
    ]:
        _, said = run("serve", "--port", 0, *arguments, fails=True)
        assert said.startswith("error: ")
        assert reason in said


@pytest.mark.parametrize("name", ["shop", "tariff"])
def test_schemathesis_finds_no_server_error(name, request, tmp_path):
    url = request.getfixturevalue(name).base_url.join("openapi.json")
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance"
    flags = ["--checks", checks, "--max-examples", "25", "--seed", "0"]
    flags += ["--phases", "examples,coverage,fuzzing"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(url), *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
