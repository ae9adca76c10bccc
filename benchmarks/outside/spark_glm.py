"""Spark MLlib in local mode: FLIGHTS.parquet THREADS irls|lbfgs. The answer is the deviance.

The time is that of a second fit, so it leaves out starting the JVM and warming it up.
"""

import json
import os
import sys
import time

from pyspark.ml.classification import LogisticRegression
from pyspark.ml.feature import RFormula
from pyspark.ml.functions import vector_to_array
from pyspark.ml.regression import GeneralizedLinearRegression
from pyspark.sql import SparkSession, functions

path, threads, solver = sys.argv[1:]
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
settings = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.memory": "4g",
    "spark.log.level": "ERROR",
    "spark.sql.shuffle.partitions": threads,
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
spark = SparkSession.builder.master(f"local[{threads}]").config(map=settings).getOrCreate()
columns = ["late", "carrier", "origin", "dest", "string(month)", "string(hour)", "distance"]

for _ in range(2):
    spark.catalog.clearCache()
    start = time.perf_counter()
    table = spark.read.parquet(path).selectExpr(*columns).repartition(int(threads))
    rows = RFormula(formula="late ~ .").fit(table).transform(table)
    rows = rows.select("features", "label").cache()
    if solver == "irls":
        model = GeneralizedLinearRegression(family="binomial", tol=1e-2).fit(rows)
    else:
        model = LogisticRegression(tol=1e-6).fit(rows)
    seconds = time.perf_counter() - start

scored = model.transform(rows)
chance = scored.prediction if solver == "irls" else vector_to_array("probability")[1]
total = functions.sum(functions.log(functions.abs(1 - scored.label - chance)))
print(json.dumps([seconds, -2 * scored.select(total).first()[0]]))
spark.stop()
