"""Reading the tables of reference values.

`generate.py` writes the first with mpmath. The second, for the families that have no form in
`exact.py`, was computed to 88 bits in ball arithmetic (Arb). Its tolerance is 1e-13 of the value,
plus the effect of 16 roundings of each real input.
"""

import csv
import gzip
import json
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

PATH = Path(__file__).with_name("values.csv.gz")
COLUMNS = "family", "dtype", "method", "regime", "parameters", "x", "expected", "tolerance"
COUNTS = "Bernoulli", "BetaBinomial", "Binomial", "Geometric", "NegativeBinomial", "Poisson"


class Group(NamedTuple):
    """The rows that one vectorised call computes."""

    family: str
    dtype: str
    method: str
    parameters: dict
    arguments: list
    expected: np.ndarray
    tolerance: np.ndarray

    def passes(self, values):
        # The quantile of a count has no tolerance, but can only be the float nearest to it.
        expected = np.where(self.tolerance == 0, self.expected.astype(self.dtype), self.expected)
        return np.abs(np.asarray(values, float) - expected) <= self.tolerance

    def __str__(self):
        return f"{self.family}-{list(self.parameters)[-1]}-{self.method}-{self.dtype}"


def read_groups():
    grouped = defaultdict(list)
    for path in (PATH, PATH.with_name("ball_values.csv.gz")):
        with gzip.open(path, "rt") as file:
            for row in csv.DictReader(file):
                row |= (parameters := json.loads(row["parameters"]))
                grouped[row["family"], row["dtype"], row["method"], tuple(parameters)].append(row)

    for (family, dtype, method, names), rows in grouped.items():
        columns = {k: np.array([float(row[k]) for row in rows]) for k in (*names, *COLUMNS[-3:])}
        counts = [
            "total_count",
            *["x"] * (family in COUNTS and method not in ("quantile", "isf")),
        ]
        typed = {k: columns[k].astype(np.int64 if k in counts else dtype) for k in (*names, "x")}
        arguments = [typed.pop("x")][: method != "entropy"]
        yield Group(
            family, dtype, method, typed, arguments, columns["expected"], columns["tolerance"]
        )
