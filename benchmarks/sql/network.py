"""A training step of examples/network.sql, beside NumPy by hand and PyTorch."""

import time
from itertools import pairwise

import network
import numpy as np

import relfit
from benchmarks import data
from benchmarks.common import record, timed


def by_hand(layers, inputs, targets, batch, rate, steps):
    layers = [(w.copy(), b.copy()) for w, b in layers]
    for step in range(steps):
        start = step % (len(inputs) // batch) * batch
        activations = [inputs[start : start + batch]]
        for w, b in layers[:-1]:
            activations.append(np.maximum(activations[-1] @ w + b, 0))
        scores = activations[-1] @ layers[-1][0] + layers[-1][1]
        powers = np.exp(scores - scores.max(1, keepdims=True))
        error = (powers / powers.sum(1, keepdims=True) - targets[start : start + batch]) / batch
        for j in reversed(range(len(layers))):
            w, b = layers[j]
            gradient = activations[j].T @ error
            b -= rate * error.sum(0)
            if j:
                error = error @ w.T * (activations[j] > 0)
            gradient *= rate
            w -= gradient
    return layers[-1][0]


def torch_loss(layers, values, labels):
    import torch

    for j, (w, b) in enumerate(layers):
        values = torch.addmm(b, values.relu() if j else values, w)
    return torch.nn.functional.cross_entropy(values, labels)


def by_torch(layers, inputs, targets, batch, rate, steps, device="cpu", loss=torch_loss):
    import torch

    layers = [[torch.nn.Parameter(torch.tensor(x, device=device)) for x in own] for own in layers]
    inputs, labels = (torch.from_numpy(x).to(device) for x in (inputs, targets.argmax(1)))
    optimizer = torch.optim.SGD([x for layer in layers for x in layer], lr=rate)
    for step in range(steps):
        start = step % (len(inputs) // batch) * batch
        optimizer.zero_grad()
        loss(layers, inputs[start : start + batch], labels[start : start + batch]).backward()
        optimizer.step()
    return layers[-1][0].detach().cpu().numpy()


def by_sql(db, steps):
    # All the layers are asked for, so that the last step does all of its work.
    db.sql(f"SELECT count(*) FROM UNION W[{steps}][1...3], UNION B[{steps}][1...3]")


def products_alone(sizes, batch, steps):
    """Only the matrix products of each step, by PyTorch's BLAS, into arrays that exist."""
    import torch

    shapes = [((batch, m), (m, n), (batch, n)) for m, n in pairwise(sizes)]
    layers = [[torch.rand(shape) for shape in layer] * 2 for layer in shapes]
    layers = [[each.clone() for each in layer] for layer in layers]
    start = time.perf_counter()
    for _ in range(steps):
        for j, (x, w, y, dx, dw, dy) in enumerate(layers):
            torch.mm(x, w, out=dy)
            torch.mm(x.T, y, out=dw)
            if j:
                torch.mm(y, w.T, out=dx)
    return (time.perf_counter() - start) / steps


def compare(work, sizes, inputs, targets, *, batch, block, rate, steps, unseen=None):
    layers = network.initial_layers(sizes)
    problem = layers, inputs, targets, batch, rate
    with relfit.connect() as db:
        network.define(db, layers, inputs, targets, batch=batch, block=block, rate=rate)
        by_sql(db, 2)
        blocks = db.sql("SELECT MAT FROM W[2][3] ORDER BY ROW")["MAT"].to_pylist()
        for peer in (by_hand, by_torch):
            np.testing.assert_allclose(np.vstack(blocks), peer(*problem, 2), atol=1e-4)
        runs = [(by_sql, db), (by_torch, *problem), (by_hand, *problem)]
        best = [np.inf] * len(runs)
        for _ in range(3):
            for k, run in enumerate(runs):
                time.sleep(0.3)  # Each library's idle threads spin for a moment.
                best[k] = min(best[k], timed(*run, steps)[0] / steps)
        accuracy = ""
        if unseen:
            guesses = network.predict(db, unseen[0], step=steps, layers=3, block=block)
            accuracy = f"{np.mean(guesses == unseen[1]):.1%}"
    floor = min(products_alone(sizes, batch, steps // 3) for _ in range(3))
    record(work, ours=best[0], peer="PyTorch", theirs=best[1], bound="GEMM", floor=floor)
    name = f"{'-'.join(map(str, sizes))}, batch {batch}, blocks of {block}"
    return name, *(f"{1000 * each:.3g}" for each in best), accuracy


def problems():
    """The small network and the large: their sizes, inputs, targets and options."""
    pixels, labels = network.read_digits(data.table("digits"), "train")
    targets = np.eye(10, dtype=np.float32)[labels]
    yield [784, 256, 256, 10], pixels, targets, {"batch": 256, "block": 1024, "rate": 0.1}
    # The same digits, repeated along each row to fill the wider input.
    wide = np.tile(pixels[:2048], 6)[:, :4096]
    yield [4096, 4096, 4096, 10], wide, targets[:2048], {"batch": 512, "block": 1024, "rate": 0.01}


def steps():
    yield "network", "relfit, ms a step", "PyTorch", "NumPy by hand", "test accuracy"
    (*small, small_options), (*large, large_options) = problems()
    unseen = network.read_digits(data.table("digits"), "test")
    yield compare("small network", *small, **small_options, steps=1000, unseen=unseen)
    yield compare("large network", *large, **large_options, steps=9)
