"""Real servers in processes of their own, and clients that try to make them lose an event."""

import os
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

import relfit
from relfit.serve.journaled import WriteRequest


def command(path, *flags):
    return [sys.executable, "-m", "relfit", "serve", str(path), "--port", "0", *flags]


@contextmanager
def served(path, *flags, **variables):
    """A client of a new server, whose process is `client.server`."""
    options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | variables}
    with subprocess.Popen(command(path, *flags), **options) as server:
        try:
            said = next((line for line in server.stderr if not line.startswith("warning:")), "")
            port = re.search(r"^Serving .* at http://.*:(\d+)$", said)
            assert port, said + server.stderr.read()
            url = f"http://127.0.0.1:{port[1]}"
            with httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False) as client:
                client.server = server
                client.get("/health").raise_for_status()
                yield client
        finally:
            server.terminate()
        said = server.stderr.read()
        assert "Traceback" not in said, said


def rows(pairs):
    return [{"user": user, "item": item} for user, item in pairs]


def lists(client, user):
    return scored(client, "/recommendations", user=user)


def scored(client, route, **query):
    answer = client.get(route, params=query).raise_for_status()
    return [(row["item"], row["score"]) for row in answer.json()]


def learning(pairs, key=None):
    return WriteRequest({"op": "events", "rows": [[*pair, None, None] for pair in pairs]}, key)


def commit(kept, *writes):
    """What a server does with a group of requests."""
    outcomes, entry = kept.append(writes)
    if entry is not None:
        list(kept.apply(entry, rows=2))
    return outcomes


def _batch(writer, number):
    draw = random.Random(f"{writer} {number}")
    return [(draw.randrange(200), f"item {draw.randrange(300)}") for _ in range(writer * 400 + 1)]


def survive_kills(path, kills, writers, seed):
    """Kill a loaded server again and again, while clients retry. Returns the events sent.

    One writer has one order, so the lists must then be those of a model that was never killed.
    """
    draw, acknowledged = random.Random(seed), dict.fromkeys(writers, 0)

    def post(client, writer):
        number = acknowledged[writer]
        key = {"Idempotency-Key": f"{writer} {number}"}
        client.post("/events", json=rows(_batch(writer, number)), headers=key).raise_for_status()
        acknowledged[writer] += 1

    def write(client, writer):
        try:
            while True:
                post(client, writer)
        except httpx.TransportError:
            pass

    def total():
        return sum(count * len(_batch(writer, 0)) for writer, count in acknowledged.items())

    for remaining in range(kills, -1, -1):
        with served(path, "--new") as client, ThreadPoolExecutor(len(writers)) as pool:
            assert client.get("/stats").json()["events"] >= total()
            for writer in writers:
                post(client, writer)
            assert client.get("/stats").json()["events"] == total()
            if remaining:
                running = [pool.submit(write, client, writer) for writer in writers]
                time.sleep(draw.uniform(0, 1))
                client.server.kill()
                for future in running:
                    future.result()
            elif len(writers) == 1:
                unbroken = relfit.Recommender()
                for number in range(acknowledged[writers[0]]):
                    unbroken.learn_many(_batch(writers[0], number))
                assert all(lists(client, user) == unbroken.recommend(user) for user in range(50))
    return total()
