"""A runtime whose workers may be slow, frozen or dead. It reaches them through a `Transport`.

Work goes in rounds. A `Round` decides which worker computes which partitions, by `replicas` or by
a gradient code (`coded`). The `scheduler` sends the calls, and each `worker` runs them.
"""
