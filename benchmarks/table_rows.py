"""The time and the added memory of reading rows of cases by place, up to `init()`. Usage: table_rows.py PLACES DAYS"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import peak_megabytes, report

import starsim_jax as ss


def write(path: Path, places: list[str], days: int) -> None:
    """A day at a time, so that writing sets no peak. The last place is missing on some days, beside the total."""
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("date,place,infection\n")
        for date in np.datetime64("2020-03-02") + np.arange(days):
            counts = rng.poisson(20, len(places)).tolist()
            rows = [*zip(places, counts, strict=True)][: None if rng.random() < 0.9 else -1]
            file.writelines(f"{date},{place},{count}\n" for place, count in [*rows, ("Total", sum(counts))])


def init(path: Path, places: list[str]) -> None:
    ss.Sim(ss.SIR(), stratify=dict(place=dict.fromkeys(places, 1e5)), start="2020-03-01", data=path).init()


with TemporaryDirectory() as folder:
    small, large, names = (
        Path(folder, "small.csv"),
        Path(folder, "large.csv"),
        list(map("p{}".format, range(int(sys.argv[1])))),
    )
    write(small, names[:3], 30)
    write(large, names, int(sys.argv[2]))
    init(small, names[:3])
    before, began = peak_megabytes(), time.process_time()
    init(large, names)
    report(seconds=time.process_time() - began, megabytes=peak_megabytes() - before)
