"""The example programs on a GPU, beside PyTorch on the same card and relfit on the processor."""

from functools import partial

import corpus
import network
import numpy as np
import torch

import relfit
from benchmarks import data
from benchmarks.common import Missing
from benchmarks.sql.gradients import in_turns
from benchmarks.sql.network import by_torch, problems, torch_loss
from benchmarks.sql.text import train_topics, train_vectors


def row(program, ours, peer, theirs, target=""):
    return (
        program,
        f"{1000 * ours:.4g}",
        peer,
        f"{1000 * theirs:.4g}",
        f"{theirs / ours:.2f}",
        target,
    )


def last_weights(db, steps):
    """All the layers are read, so that the device finishes all the work of the last step."""
    found = db.sql(f"""
        SELECT MAT, (SELECT sum(norm(MAT)) FROM UNION W[{steps}][1...2]),
               (SELECT sum(norm(VEC)) FROM UNION B[{steps}][1...3])
        FROM W[{steps}][3] ORDER BY ROW""")
    return np.vstack(found["MAT"].to_pylist())


def a_network(device, sizes, inputs, targets, options, *, steps, target):
    layers, name = network.initial_layers(sizes), f"a step of {'-'.join(map(str, sizes))}"
    problem = layers, inputs, targets, options["batch"], options["rate"]
    eager = partial(by_torch, *problem, device=device.removeprefix("torch-"))
    compiled = partial(eager, loss=torch.compile(torch_loss, dynamic=False, mode="reduce-overhead"))
    with relfit.connect(device=device) as db:
        network.define(db, layers, inputs, targets, **options)
        runs = partial(last_weights, db), eager, compiled
        found, *expected = (run(3) for run in runs)
        np.testing.assert_allclose([found, found], expected, atol=1e-3)
        seconds = in_turns(*(partial(run, steps) for run in runs)) / steps
    yield row(name, seconds[0], "eager PyTorch", seconds[1], target)
    yield row(name, seconds[0], "`torch.compile`", seconds[2])


def a_text_model(device, program, train, check, **options):
    seconds, answers = [], []
    for each in device, "cpu":
        with relfit.connect(device=each) as db:
            corpus.load(db, data.speeches(), **options)
            own, last = train(db)
            seconds.append(own)
            answers.append(db.sql(check, {"last": last})[0][0].as_py())
    np.testing.assert_allclose(*answers, rtol=0.01)
    return row(program, seconds[0], "relfit on the processor", seconds[1], 10)


def beside_pytorch_and_the_processor(device="cuda", steps=(2000, 200), width=1000, sweeps=5):
    if device == "cuda" and not torch.cuda.is_available():
        raise Missing("an NVIDIA GPU, and PyTorch built with CUDA")
    yield "program", "relfit on the GPU, ms", "beside", "its ms", "relative speed", "target"
    for problem, count, target in zip(problems(), steps, (2, 0.91), strict=True):
        yield from a_network(device, *problem, steps=count, target=target)
    yield a_text_model(
        device,
        f"an epoch of Word2Vec, {width:,} dimensions",
        partial(train_vectors, dimensions=width, epochs=1),
        "SELECT sum(norm(vec)) FROM U[$last]",
    )
    yield a_text_model(
        device,
        f"{sweeps} sweeps of LDA, {width:,} topics",
        partial(train_topics, topics=width, sweeps=sweeps),
        "FROM likelihood[$last]",
        skip_top=50,
    )
