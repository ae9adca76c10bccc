"""relfit's own sockets and spill file, beside Ray's object store doing the same work."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import timed
from relfit.runtime.block_store import BlockStore
from relfit.runtime.ray.transport import private_environment
from relfit.runtime.tolerant.peers import PeerChannel

CAPACITY = 200_000_000
SIZES = (1 << 14, 1 << 18, 1 << 20, 1 << 22, 1 << 24)


class Peer:
    """Each of two sends blocks to the other, and reads those that it gets, as in an exchange."""

    def __init__(self):
        self.blocks = BlockStore(CAPACITY)
        self.channel = PeerChannel(
            "127.0.0.1", b"secret", lambda _, key, block: self.deliver(key, block)
        )

    def address(self):
        return self.channel.address

    def deliver(self, key, block):
        self.blocks.put(key, block)

    def exchange(self, other, nbytes, count):
        """`other` is an address for the sockets, or an actor for the object store."""
        block = np.ones(nbytes // 4, np.float32)
        for key in range(count):
            if isinstance(other, tuple):
                self.channel.send(other, 0, key, block, lambda: None)
            else:
                other.deliver.remote(key, block)
            if key % 4 == 3:
                for each in range(key - 3, key + 1):
                    assert self.blocks.get(each, lambda: None).max() == 1
                    self.blocks.drop(each)


def sweeps(put, get, nbytes):
    """Replace each block of a model of twice the capacity, twice over."""
    handles = [put(k, np.ones(nbytes // 4, np.float32)) for k in range(2 * CAPACITY // nbytes)]
    start = time.perf_counter()
    for _ in range(2):
        for k, handle in enumerate(handles):
            handles[k] = put(k, get(handle) + 1)
            del handle
    return time.perf_counter() - start


def rates():
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        os.environ.update(private_environment(Path(folder)))
        import ray

        options = {"num_gpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
        options |= {"_node_ip_address": "127.0.0.1", "_temp_dir": folder, "log_to_driver": False}
        with ray.init("local", num_cpus=2, object_store_memory=CAPACITY, **options):
            yield "work", "block", "relfit, MB/s", "Ray's store", "relfit's speed over Ray's"
            yield from _exchanges(ray)
            yield from _spills(ray)


def _row(work, nbytes, total, seconds):
    own, theirs = (total / 1e6 / each for each in seconds)
    return work, f"{nbytes >> 10:,} kB", f"{own:,.0f}", f"{theirs:,.0f}", f"{own / theirs:.2f}"


def _exchanges(ray):
    actor = ray.remote(Peer).options(max_concurrency=3, enable_task_events=False)
    peers = [actor.remote() for _ in range(2)]
    addresses = ray.get([peer.address.remote() for peer in peers])

    def exchange(others, nbytes, count):
        pairs = zip(peers, reversed(others), strict=True)
        ray.get([peer.exchange.remote(other, nbytes, count) for peer, other in pairs])

    for nbytes in SIZES:
        count = min(200, (1 << 27) // nbytes)
        seconds = [
            min(timed(exchange, others, nbytes, count)[0] for _ in range(3))
            for others in (addresses, peers)
        ]
        yield _row("exchange", nbytes, 2 * count * nbytes, seconds)


def _spills(ray):
    for nbytes in SIZES[-2:]:
        blocks = BlockStore(CAPACITY)
        own = sweeps(
            lambda key, block, blocks=blocks: blocks.put(key, block) or key,
            lambda key, blocks=blocks: blocks.get(key, lambda: None),
            nbytes,
        )
        blocks.close()
        theirs = sweeps(lambda _, block: ray.put(block), ray.get, nbytes)
        yield _row("spill", nbytes, 4 * CAPACITY, (own, theirs))
