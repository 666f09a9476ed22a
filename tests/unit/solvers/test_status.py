"""Each status has one meaning, which a saved file keeps."""

import dataclasses
import string

import numpy as np
import pytest

import starsim_jax as ss
from starsim_jax.agents.tables.table_writer import TableWriter
from starsim_jax.solvers.status import Status, renumbered

EULER = ss.solvers.ode("euler")


def test_the_numbers_in_saved_files_keep_their_meaning():
    names = """OK PAST_STOP BAD_RATE TOO_MANY_LEAPS TOO_MANY_PEOPLE TOO_MANY_AGENTS LOG_FULL OVERDRAWN TOO_MANY_EVENTS
        TOO_MANY_MOVES TOLERANCE_NOT_MET UNSTABLE COARSE_DELAY CROWDED TOO_MANY_CONTACTS BAD_FORMULA CODE_RAISED"""
    numbers = [*range(-1, -14, -1), -22, -23, -24, -1000]
    assert {each.name: each.value for each in Status} == dict(zip(names.split(), numbers, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [975, 976, 1500])
def test_a_bad_formula_is_named_however_many_come_before_it(monkeypatch, earlier):
    """The status of the 977th would otherwise be that of an error in the user's code."""
    write = TableWriter._formula

    def after_others(self, node, label):
        # The rate first writes one other formula, for the clock that it reads.
        self.labels += ["another"] * (earlier - 1 - len(self.labels)) * label.startswith("rate of")
        return write(self, node, label)

    monkeypatch.setattr(TableWriter, "_formula", after_others)
    A, B = ss.states("A B")
    disease = ss.Disease(leaving=A >> B @ 0.1 - 0.05 * A.time_in, name=f"after{earlier}")
    model = ss.Sim(disease, n_agents=20, stop=10).model
    assert model.solver.tables(model.program).labels.index(f"rate of after{earlier}.leaving") == earlier
    status = int(model().status)
    assert status == {975: -999, 976: -1001, 1500: -1525}[earlier]
    assert f"rate of after{earlier}.leaving was out of range" in model.problem(status)


def test_every_message_has_its_fields_filled_in():
    agents = ss.Sim(ss.SIR(), n_agents=20, stop=2, solver="abm").model
    ode = ss.Sim(ss.SIR(), stop=2, solver=EULER).model
    for status in set(Status) - {Status.BAD_FORMULA}:
        of_ode = status in (Status.UNSTABLE, Status.TOLERANCE_NOT_MET, Status.TOO_MANY_LEAPS)
        model = dataclasses.replace(ode, solver=ss.solvers.tau()) if status == Status.TOO_MANY_LEAPS else ode
        message = (model if of_ode else agents).problem(int(status))
        assert "{" not in message and all(text in message for text, *_ in string.Formatter().parse(status.message))


@pytest.mark.parametrize(
    ("solver", "meanings"),
    [
        (ss.solvers.ode(), [Status.TOLERANCE_NOT_MET, Status.COARSE_DELAY]),
        (EULER, [Status.UNSTABLE, Status.COARSE_DELAY]),
        (ss.solvers.binomial(), [Status.BAD_RATE, Status.TOO_MANY_LEAPS]),
        (ss.solvers.tau(), [Status.BAD_RATE, Status.TOO_MANY_LEAPS]),
        (ss.solvers.gillespie(), [Status.BAD_RATE, Status.TOO_MANY_EVENTS]),
        (ss.solvers.abm(), [Status.BAD_RATE, Status.TOO_MANY_MOVES]),
    ],
)
def test_the_numbers_that_solvers_once_shared_are_read_by_solver(solver, meanings):
    assert renumbered([0, -1, -3, -4, -8], solver).tolist() == [0, -1, *meanings, -8]
    assert renumbered(meanings, solver).tolist() == meanings


def test_a_file_with_an_earlier_number_opens_with_its_meaning(tmp_path):
    with pytest.warns(UserWarning, match="unstable"):
        msim = ss.parallel(ss.Sim(ss.SIR(), stop=20, solver=EULER), pars={"beta": np.array([0.1, 50.0])})
    runs, earlier = msim.runs[None], np.array([-1, -3])
    assert runs.status.tolist() == [Status.OK, Status.UNSTABLE]
    msim.runs[None] = runs._replace(status=earlier, results=dataclasses.replace(runs.results, status=earlier))
    ss.save(tmp_path / "runs.ssj", msim)
    loaded = ss.load(tmp_path / "runs.ssj").runs[None]
    assert loaded.status.tolist() == loaded.results.status.tolist() == [Status.OK, Status.UNSTABLE]
    assert "unstable" in loaded.model.problem(-3)
