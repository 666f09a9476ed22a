"""A whole simulation as a pytree (`model.py`), and the steps that its calls take (`steps.py`)."""

from .model import Model, as_leaf, by_full_name, run_size, scored_runs
from .steps import RunState, advance_state, first_state, resolved_state, results_at_start, take_steps, unstarted

__all__ = [
    "Model",
    "RunState",
    "advance_state",
    "as_leaf",
    "by_full_name",
    "first_state",
    "resolved_state",
    "results_at_start",
    "run_size",
    "scored_runs",
    "take_steps",
    "unstarted",
]
