"""Load `relfit serve` with wrk, beside an empty FastAPI route on the same Uvicorn.

The recommender first learns MovieLens. Requests then draw its users and items at random.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

import relfit
from benchmarks import data
from benchmarks.common import Missing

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
