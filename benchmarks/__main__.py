"""Run benchmarks beside their peers, and write their tables and plots into the docs.

A benchmark is a function that yields a header and then rows. Its table replaces the one that
follows `<!-- NAME -->` in the docs. With no names, all run, which takes over an hour on two cores,
25 GB of disk and 12 GB of memory.
"""

import argparse
import pkgutil
import re
import sys

from benchmarks import ROOT
from benchmarks.common import FOLDER, Missing, in_new_process

BENCHMARKS = {
    "flights": "regression.speed:flights",
    "5M": "regression.speed:five_million",
    "1M": "regression.speed:one_million",
    "interaction": "regression.speed:interaction",
    "lasso": "regression.paths:lasso",
    "cv": "regression.paths:cross_validated",
    "from-r": "regression.from_r:flights",
    "effects": "regression.effects:poisson",
    "panel": "regression.effects:long_panel",
    "multinomial": "regression.classes:multinomial",
    "cox": "regression.survival:cox",
    "limits": "regression.limits:under_limits",
    "network": "sql.network:steps",
    "word2vec": "sql.text:word_vectors",
    "lda": "sql.text:topics",
    "twins": "sql.programs:beside_twins",
    "tiny-step": "sql.engine:tiny_step",
    "derived-network": "sql.gradients:derived_networks",
    "derived-word2vec": "sql.gradients:derived_word2vec",
    "pytorch": "sql.gradients:beside_pytorch",
    "ddxdb": "sql.gradients:beside_ddxdb",
    "gpu": "sql.gpu:beside_pytorch_and_the_processor",
    "switches": "sql.engine:switches",
    "frames": "sql.engine:frames",
    "spread-memory": "sql.wide:memory",
    "spread-widths": "sql.wide:widths",
    "object-store": "sql.object_store:rates",
    "spread-text": "sql.sharded_text:wide",
    "spread-word2vec": "sql.sharded_text:two_workers",
    "spread-scaling": "sql.scaling:estimates",
    "long-text": "sql.sharded_text:long",
    "wide-text": "sql.wide:text",
    "isgd": "recommend.speed:rates",
    "latency": "recommend.speed:latencies",
    "recommender-serial": "recommend.speed:serial_shares",
    "recall": "recommend.recall:recalls",
    "shop": "recommend.shop:quality",
    "filters": "recommend.shop:filters",
    "disgd-recall": "recommend.paper:recalls",
    "disgd-time": "recommend.paper:times",
    "serving": "recommend.serving:rates",
    "serving-tails": "recommend.serving:tails",
    "kills": "kills:survivals",
    "rounding": "cluster.rounding:errors",
    "expander": "cluster.expander:errors",
    "simulation": "cluster.simulation:rounds",
    "frozen": "cluster.frozen:fits",
    "schemes": "cluster.schemes:rounds",
    "hosts": "cluster.hosts:rounds",
    "coded-sgd": "cluster.sgd:losses",
    "soak": "cluster.soak:faults",
    "starts": "starts:first_and_second",
    "scale": "scale:ten_times",
    "serial": "serial:shares",
    "bounds": "summary:bounds",
    "summary": "summary:speeds",
}


def markdown(name):
    """Run a benchmark, and print each row as soon as it is known."""
    lines = []
    for row in pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[name]}")():
        for cells in [row] if lines else [row, ["---"] * len(row)]:
            lines.append("| " + " | ".join(map(str, cells)) + " |\n")
            print(lines[-1], end="", flush=True)
    return "".join(lines)


def write(name, table):
    place = re.compile(rf"(<!-- {re.escape(name)} -->\n)(?:\n(?:\|.*\n)+)?")
    for page in ROOT / "README.md", *ROOT.glob("docs/*.md"):
        text, found = place.subn(lambda match: f"{match[1]}\n{table}", page.read_text())
        if found:
            page.write_text(text)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names).difference(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    skipped = []
    for name in names:
        print(f"\n## {name}\n", flush=True)
        try:
            write(name, in_new_process(markdown, name))
        except Missing as missing:
            skipped.append(f"{name} was left as it stands: it needs {missing}")
    sys.exit("\n".join(skipped) or None)


if __name__ == "__main__":
    from benchmarks import __main__ as importable  # A new process must find `markdown` by name.

    importable.main()
