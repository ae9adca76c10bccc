"""A training step of examples/network.sql, beside NumPy by hand and PyTorch.

python benchmarks/sql_network.py MNIST.parquet [THREADS]
"""

import sys
import time

import numpy as np
import torch
from common import print_table, timed
from threadpoolctl import threadpool_limits

import relfit

import network  # isort: skip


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


def by_torch(layers, inputs, targets, batch, rate, steps):
    layers = [[torch.tensor(x, requires_grad=True) for x in layer] for layer in layers]
    inputs, labels = torch.from_numpy(inputs), torch.from_numpy(targets.argmax(1))
    optimizer = torch.optim.SGD([x for layer in layers for x in layer], lr=rate)
    for step in range(steps):
        start = step % (len(inputs) // batch) * batch
        values = inputs[start : start + batch]
        for j, (w, b) in enumerate(layers):
            values = torch.addmm(b, values.relu() if j else values, w)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(values, labels[start : start + batch]).backward()
        optimizer.step()
    return layers[-1][0].detach().numpy()


def by_sql(db, steps):
    # All the layers are asked for, so that the last step does all of its work.
    db.sql(f"SELECT count(*) FROM UNION W[{steps}][1...3], UNION B[{steps}][1...3]")


def compare(name, sizes, inputs, targets, *, batch, block, rate, steps, threads, unseen=None):
    layers = network.initial_layers(sizes)
    problem = layers, inputs, targets, batch, rate
    with relfit.connect(threads=threads) as db:
        network.define(db, layers, inputs, targets, batch=batch, block=block, rate=rate)
        compiling, _ = timed(by_sql, db, 2)
        compiling -= timed(by_sql, db, 2)[0]
        blocks = db.sql("SELECT MAT FROM W[2][3] ORDER BY ROW")["MAT"].to_pylist()
        for peer in (by_hand, by_torch):
            np.testing.assert_allclose(np.vstack(blocks), peer(*problem, 2), atol=1e-4)
        runs = [(by_sql, db), (by_hand, *problem), (by_torch, *problem)]
        best = [np.inf] * len(runs)
        for _ in range(3):
            for k, run in enumerate(runs):
                time.sleep(0.3)  # Each library's idle threads spin for a moment.
                best[k] = min(best[k], timed(*run, steps)[0] / steps * 1000)
        accuracy = ""
        if unseen:
            guesses = network.predict(db, unseen[0], step=steps, layers=3, block=block)
            accuracy = f"{np.mean(guesses == unseen[1]):.1%}"
    times = [f"{each:.2f}" if each < 100 else f"{each:.0f}" for each in best]
    return name, *times, f"{best[0] / best[1]:.2f}", f"{compiling:.2f}", accuracy


def rows(path, threads):
    pixels, labels = network.read_digits(path, "train")
    digits = np.eye(10, dtype=np.float32)
    options = {"batch": 256, "rate": 0.1, "steps": 1000, "threads": threads}
    options["unseen"] = network.read_digits(path, "test")
    for block in (256, 1024):
        name = f"784-256-256-10, batch 256, blocks of {block}"
        yield compare(name, [784, 256, 256, 10], pixels, digits[labels], block=block, **options)

    # The same digits, repeated along each row to fill the wider input.
    wide = np.tile(pixels[:2048], 6)[:, :4096]
    options |= {"batch": 512, "block": 1024, "rate": 0.01, "steps": 6, "unseen": None}
    name = "4096-4096-4096-10, batch 512, blocks of 1024"
    yield compare(name, [4096, 4096, 4096, 10], wide, digits[labels[:2048]], **options)


def main(path, threads="2"):
    torch.set_num_threads(int(threads))
    header = ["network", "relfit, ms a step", "NumPy", "PyTorch", "relfit / NumPy"]
    with threadpool_limits(int(threads)):
        print_table([*header, "compiling, s", "test accuracy"], rows(path, int(threads)))


if __name__ == "__main__":
    main(*sys.argv[1:])
