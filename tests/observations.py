"""What a fit would compare, for the tests of case data."""

import functools

import numpy as np

import starsim_jax as ss
from starsim_jax.io.alignment import align
from starsim_jax.io.dataset import read_tables

GROUPS = dict(
    plain=None,
    age=dict(age={0: 2e3, 15: 6e3, 65: 2e3}),
    place=dict(place=dict(North=6e3, South=4e3)),
    both=dict(age={0: 2e3, 15: 6e3, 65: 2e3}, place=dict(North=0.6, South=0.4)),
)


@functools.cache
def program(groups="plain", start="2020-03-01"):
    return ss.Sim(ss.SIR(), stratify=GROUPS[groups], start=start, stop=700).lowered.program


def aligned(source, groups="plain", origin="2020-03-01", **options):
    (first, *_) = align(read_tables(ss.SimData(source, **options) if options else source), program(groups, origin))
    return first


def periods(source, groups="plain", origin="2020-03-01", **options):
    """Each observation as (start, end, value), where the end of 2 March 2020 is 1."""
    found = aligned(source, groups, origin, **options)
    return list(map(tuple, np.column_stack([found.starts, found.observed.times, found.observed.values]).tolist()))
