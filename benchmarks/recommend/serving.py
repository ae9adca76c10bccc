"""`relfit serve` under load. Requests draw the model's users and items at random."""

import asyncio
import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

import relfit
from benchmarks import data
from benchmarks.common import Missing, in_new_process

PORT = 8317
EMPTY = f"""
import fastapi, uvicorn
app = fastapi.FastAPI()
@app.get("/recommendations")
async def empty(): return []
uvicorn.run(app, port={PORT}, log_level="warning", access_log=False, proxy_headers=False)
"""
REQUESTS = """
local function lines(name)
  local all = {}
  for line in io.lines(name) do all[#all + 1] = line end
  return function() return all[math.random(#all)] end
end
function init(arguments)
  batch, user, item = tonumber(arguments[1]), lines("users"), lines("items")
end
function request()
  if batch == 0 then return wrk.format("GET", "/recommendations?user=" .. user()) end
  local rows = {}
  for i = 1, batch do rows[i] = '{"user":"' .. user() .. '","item":"' .. item() .. '"}' end
  return wrk.format("POST", "/events", nil, "[" .. table.concat(rows, ",") .. "]")
end
function done(summary, latency)
  local errors = summary.errors.status + summary.errors.timeout + summary.errors.read
  print("RESULT", summary.requests * 1e6 / summary.duration, latency:percentile(99) / 1e3, errors)
end
"""


@contextmanager
def running(*arguments):
    with subprocess.Popen([sys.executable, *arguments]) as server:
        try:
            while True:
                assert server.poll() is None, "the server did not start"
                try:
                    httpx.get(f"http://127.0.0.1:{PORT}/health", trust_env=False, timeout=60)
                    break
                except httpx.ConnectError:
                    time.sleep(0.1)
            yield
        finally:
            server.terminate()


def load(folder, seconds, batches):
    """Requests a second and the 99th percentile in ms, for each batch size at once. 0 reads."""
    flags = ["-t1", f"-c{32 // len(batches)}", f"-d{seconds}s", "-s", "requests.lua"]
    command = ["wrk", *flags, f"http://127.0.0.1:{PORT}", "--"]
    options = {"cwd": folder, "stdout": subprocess.PIPE, "text": True}
    for client in [subprocess.Popen([*command, str(size)], **options) for size in batches]:
        result = re.search(r"RESULT(.*)", client.communicate()[0])[1]
        rate, latency, errors = map(float, result.split())
        assert not errors, f"{errors:.0f} requests failed"
        yield rate, latency


def rates(seconds=10):
    """With wrk, on MovieLens, beside an empty FastAPI route on the same Uvicorn."""
    if not shutil.which("wrk"):
        raise Missing("the load generator wrk")
    stream = data.ratings()
    yield "requests", "a second", "× empty route", "99th percentile, ms"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "requests.lua").write_text(REQUESTS)
        for column, ids in stream.items():
            (folder / f"{column}s").write_text("\n".join(map(str, ids)))
        relfit.Recommender().learn(stream).save(folder / "model")

        with running("-c", EMPTY):
            [(empty, latency)] = load(folder, seconds, [0])
        yield "an empty route", f"{empty:,.0f}", "1.00", f"{latency:.1f}"
        with running("-m", "relfit", "serve", folder / "model", "--port", str(PORT)):
            for batches in (
                {"reads": 0},
                {"writes of 1 event": 1},
                {"reads, beside writes": 0, "writes of 1 event, beside reads": 1},
                {"writes of 100 events": 100},
            ):
                results = load(folder, seconds, batches.values())
                for label, (rate, latency) in zip(batches, results, strict=True):
                    yield label, f"{rate:,.0f}", f"{rate / empty:.2f}", f"{latency:.1f}"


ITEMS = 50_000


def _save_shop(path, users):
    """Five events a user, of items whose popularity follows Zipf's law."""
    draw = np.random.default_rng(0)
    items = (ITEMS ** draw.random(5 * users)).astype(int)
    events = {"user": draw.permutation(5 * users) % users, "item": items}
    relfit.Recommender().learn(events).save(path)


async def _send(request, rate, done):
    """Send `rate` requests a second, at random times, and return their latencies in ms.

    None waits for an earlier reply, so a pause in the server counts against all that it holds up.
    """
    idle, latencies = [], []

    async def one(message):
        start = time.perf_counter()
        while idle and idle[0][0] < start - 2:  # The server is about to close these.
            idle.pop(0)[2].close()
        if idle:
            _, reader, writer = idle.pop()
        else:
            reader, writer = await asyncio.open_connection("127.0.0.1", PORT)
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        latencies.append(1e3 * (time.perf_counter() - start))
        assert head.startswith(b"HTTP/1.1 200"), body
        idle.append((time.perf_counter(), reader, writer))

    async with asyncio.TaskGroup() as group:
        due = time.perf_counter()
        while not done():
            due += random.expovariate(rate)
            await asyncio.sleep(due - time.perf_counter())
            group.create_task(one(request()))
    for _, _, writer in idle:
        writer.close()
    return latencies


def _message(route, body=""):
    head = f"{route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def tails(users=1_000_000, checkpoints=2, rate=500):
    """`rate` lists a second: alone, then beside four times as many events, and checkpoints."""

    def read():
        return _message(f"GET /recommendations?user={random.randrange(users)}")

    def event():
        return {"user": random.randrange(users), "item": int(ITEMS ** random.random())}

    def write():
        return _message("POST /events", json.dumps([event() for _ in range(20)]))

    def is_done():
        saves.add(path.stat().st_mtime_ns)
        return len(saves) > checkpoints

    async def mixed():
        return await asyncio.gather(_send(read, rate, is_done), _send(write, rate / 5, is_done))

    def row(label, latencies):
        median, tail, most = np.percentile(latencies, [50, 99, 100])
        return label, f"{median:.2f}", f"{tail:.2f}", f"{tail / median:.1f}", f"{most:,.0f}"

    yield "requests", "median, ms", "99th percentile, ms", "× median", "longest, ms"
    with tempfile.TemporaryDirectory() as folder:
        path, saves = Path(folder, "model"), set()
        in_new_process(_save_shop, path, users)
        with running("-m", "relfit", "serve", path, "--port", str(PORT)):
            end = time.monotonic() + 10
            yield row("reads", asyncio.run(_send(read, rate, lambda: time.monotonic() > end)))
            reads, writes = asyncio.run(mixed())
        yield row("reads, beside writes and checkpoints", reads)
        yield row("those writes, of 20 events", writes)
