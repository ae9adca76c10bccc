"""A Ray whose nodes are separate hosts: network namespaces, joined by veth through a bridge.

`isolated` runs a function inside namespaces that have no way out. There, `Network` makes the hosts.
The head and the caller share the bridge's address, and each other host has a link of its own:

    host's eth0 -- veth -- delay line -- veth -- bridge
"""

import multiprocessing
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

from relfit.runtime.ray.transport import private_environment

# When the first process of a PID namespace ends, so do all the others.
_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_UNSHARE += [] if os.getuid() == 0 else ["--map-root-user"]
_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
_HEAD = "10.0.0.1"
_ALL_PROTOCOLS, _SOL_PACKET, _PACKET_VNET_HDR = 3, 263, 15

_CALL = """
import pickle, sys
function, result = pickle.load(sys.stdin.buffer), sys.argv[1]
with open(result, "wb") as file:
    pickle.dump(function(), file)
"""
# As `ray.cluster_utils` starts nodes. `ray start` would look up a route to a public DNS server.
_NODE = """
import os, sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
host, head = sys.argv[1:]
role = {"gcs_server_port": 6379} if host == head else {"gcs_address": f"{head}:6379"}
sockets = f"{os.environ['RAY_TMPDIR']}/{host}"
parameters = RayParams(
    raylet_socket_name=f"{sockets}-raylet", plasma_store_socket_name=f"{sockets}-store",
    node_ip_address=host, num_cpus=int(host != head), num_gpus=0, resources={"TPU": 0},
    object_store_memory=100 << 20, include_dashboard=False, include_log_monitor=False, **role,
)
node = Node(parameters, head=host == head, shutdown_at_exit=False, spawn_reaper=False)
print("started", flush=True)
time.sleep(1e6)
"""


def available():
    """Whether this machine lets us make namespaces, veth pairs and bridges."""
    probe = "ip link add bridge type bridge && ip link add near type veth peer name far"
    command = [*_UNSHARE, "sh", "-c", probe]
    return bool(shutil.which("unshare")) and not subprocess.call(command, env={"PATH": _PATH})


def isolated(function, timeout=None):
    """The result of an importable function, run in new namespaces. No process outlives it."""
    # Short, because Ray puts sockets in it.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        paths = {"PATH": _PATH, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        result = Path(folder, "result")
        subprocess.run(
            [*_UNSHARE, sys.executable, "-P", "-c", _CALL, result],
            input=pickle.dumps(function),
            env=private_environment(Path(folder)) | paths,
            timeout=timeout,
            check=True,
        )
        return pickle.loads(result.read_bytes())


class Network:
    """A head with no CPU, and `count` hosts with one each. Use it only under `isolated`."""

    address = f"{_HEAD}:6379"

    def __init__(self, count):
        self.hosts = [f"10.0.0.{index + 2}" for index in range(count)]
        processes = multiprocessing.get_context("spawn")
        self._delays = processes.RawArray("d", count)
        # Without an Ethernet address of its own, a bridge takes a port's, which a cut would change.
        _ip("link set lo up", "link add bridge address 02:00:00:00:00:01 up type bridge")
        _ip(f"addr add {_HEAD}/24 dev bridge")
        _wait_for_line(_start(sys.executable, "-c", _NODE, _HEAD, _HEAD))
        nodes = []
        for index, host in enumerate(self.hosts):
            # The shell says when its namespace exists, and waits for its link.
            script = f"""echo started; read go; ip link set lo up
                ip addr add {host}/24 dev eth0; ip link set eth0 up; exec "$@" """
            program = sys.executable, "-c", _NODE, host, _HEAD
            nodes.append(node := _start("unshare", "--net", "sh", "-ec", script, "sh", *program))
            _wait_for_line(node)
            _ip(
                f"link add far{index} up type veth peer name eth0 netns {node.pid}",
                f"link add near{index} type veth peer name port{index}",
                f"link set near{index} up",
                f"link set port{index} master bridge up",
            )
            processes.Process(target=_delay_line, args=(index, self._delays), daemon=True).start()
            print(file=node.stdin, flush=True)
        for node in nodes:
            _wait_for_line(node)

    def delay(self, host, seconds):
        """Hold each frame to or from a host for this long. A round trip takes twice that."""
        self._delays[self.hosts.index(host)] = seconds

    def cut(self, host):
        """Drop every frame to or from a host. No connection is told."""
        _ip(f"link set port{self.hosts.index(host)} nomaster")

    def mend(self, host):
        _ip(f"link set port{self.hosts.index(host)} master bridge")


def _ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands) + "\n", text=True, check=True)


def _start(*command):
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _wait_for_line(process):
    assert "started\n" in process.stdout, f"{process.args} has ended"


def _delay_line(index, delays):
    """Copy frames between two links, late and in order. Not every kernel has netem to do it."""

    def receive(link, frames):
        while True:
            # A link that is not up yet reports that once.
            with suppress(OSError):
                frame = link.recv(1 << 17)
                frames.put((time.monotonic() + delays[index], frame))

    def send(link, frames):
        while True:
            due, frame = frames.get()
            time.sleep(max(0, due - time.monotonic()))
            with suppress(OSError):
                link.send(frame)

    links = [_packet_socket(f"{end}{index}") for end in ("near", "far")]
    for source, target in links, links[::-1]:
        frames = SimpleQueue()
        threading.Thread(target=receive, args=(source, frames)).start()
        threading.Thread(target=send, args=(target, frames)).start()


def _packet_socket(device):
    link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    # Frames on veth have no checksum yet, and may exceed the MTU. This header carries that along.
    link.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    link.bind((device, _ALL_PROTOCOLS))
    return link
