"""Data to fit, and a way to call a regression's routes without starting a process."""

import asyncio

import httpx
import numpy as np

from relfit.serve import predicting
from relfit.serve.app import make_app


class _DirectTransport(httpx.BaseTransport):
    def __init__(self, app):
        self._inner = httpx.ASGITransport(app)

    def handle_request(self, request):
        async def exchange():
            reply = await self._inner.handle_async_request(request)
            return httpx.Response(
                reply.status_code, headers=reply.headers, content=await reply.aread()
            )

        return asyncio.run(exchange())


def in_process(model, token=None):
    transport = _DirectTransport(make_app(predicting.routes(model), token))
    return httpx.Client(base_url="http://localhost", transport=transport)


def portfolio(rows=2000, seed=0):
    """Motor policies, with a column of each type."""
    draw = np.random.default_rng(seed)
    age, exposure = draw.integers(18, 81, rows), draw.integers(1, 13, rows) / 12
    area, fuel = draw.integers(3, size=rows), draw.integers(2, size=rows)
    risk = np.array([0.4, -0.3, 0])[area] + 0.2 * fuel + ((age - 52) / 30) ** 2
    return {
        "claims": draw.poisson(exposure * np.exp(risk - 1.2)),
        "cost": 1_200_000 + 50_000 * risk + draw.normal(0, 20_000, rows),
        "grade": np.digitize(risk + draw.logistic(size=rows), [0, 1.2]) + 1,
        "years": draw.exponential(np.exp(-risk)),
        "area": np.array(["city", "country", "town"])[area],
        "fuel": np.array(["diesel", "petrol"])[fuel],
        "age": age,
        "exposure": exposure.round(2),
        "band": draw.choice([1, 2, 10], rows),
        "garage": draw.random(rows) < 0.5,
        "start": np.datetime64("2023-01-01") + draw.integers(0, 700, rows),
        "noise": draw.normal(size=rows),
    }
