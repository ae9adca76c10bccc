"""ISGD by Alpenglow: EVENTS.csv hits|lists. The answer is the recall."""

import json
import sys
import time

import pandas as pd
from alpenglow.experiments import FactorExperiment

events, lists = pd.read_csv(sys.argv[1]), sys.argv[2] == "lists"
# ISGD: no negative samples, and a uniform start with a standard deviation of 0.1.
experiment = FactorExperiment(
    top_k=10,
    dimension=10,
    learning_rate=0.05,
    regularization_rate=0.01,
    negative_rate=0,
    begin_min=-0.173,
    begin_max=0.173,
)
start = time.perf_counter()
ranks = experiment.run(
    events, exclude_known=True, calculate_toplists=lists, shuffle_same_time=False, verbose=False
)
seconds = time.perf_counter() - start
tested = ranks["user"].duplicated()
print(json.dumps([seconds, ranks["rank"][tested].notna().mean()]))
