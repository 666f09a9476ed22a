"""The London measles model of the examples, on the public data."""

import functools
import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
_example = runpy.run_path(str(ROOT / "examples" / "london_measles.py"))
PUBLISHED, london = _example["PUBLISHED"], functools.partial(_example["build"], DATA)
