"""What is saved comes back whole, runs no code, and fails in plain words."""

import collections
import dataclasses
import decimal
import functools
import json
import os
import pickle
import types
import typing
import zipfile
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import saved_models as models

import starsim_jax as ss
from starsim_jax.ensembles.digests import digest
from starsim_jax.io.saving import kinds
from starsim_jax.io.saving.archive import read_archive, write_archive
from starsim_jax.io.saving.record_writer import RecordWriter
from starsim_jax.model.expressions import Expr, Function

VERSION_1 = Path(__file__).parents[2] / "saved" / "version_1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "work.ssj"


@pytest.fixture
def again(path):
    def saved_and_loaded(work, code=None):
        ss.save(path, work)
        return ss.load(path, code)

    return saved_and_loaded


@pytest.fixture(scope="module")
def fit():
    return models.fit_school()


def assert_same_model(one, other):
    assert digest(one.lowered.program) == digest(other.lowered.program)
    np.testing.assert_equal(*jax.device_get([(x.lowered.values, x.lowered.constants) for x in (one, other)]))


def assert_same_results(one, other):
    assert list(one) == list(other)
    np.testing.assert_equal(*jax.device_get([(x.t, x.status, x.arrays, x.pars, x.records) for x in (one, other)]))


def sir(beta, **others):
    return ss.Sim(ss.SIR(beta=beta), stop=3, solver="gillespie", **others)


def rewritten(path, change=None, **members):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(contents["manifest.json"])
    change and change(manifest)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in (contents | {"manifest.json": json.dumps(manifest)} | members).items():
            archive.writestr(name, data)
    return path


@pytest.mark.slow
def test_every_kind_of_declaration_comes_back_from_today_and_from_version_1(again):
    declared = models.declared()
    with pytest.warns(UserWarning, match="from an earlier starsim-jax"):
        earlier = ss.load(VERSION_1 / "models.ssj", models.CODE)
    for loaded in (again(ss.MultiSim(declared), models.CODE), earlier):
        assert list(loaded.sims) == list(declared)
        for name, sim in declared.items():
            assert_same_model(loaded.sims[name], sim)


def test_every_class_that_can_be_declared_has_a_kind():
    def descendants(base):
        return {base}.union(*map(descendants, base.__subclasses__()))

    public = {x for space in (ss, ss.geo, ss.library) for x in vars(space).values() if isinstance(x, type)}
    made = {x for x in public | descendants(Expr) if x.__module__.startswith(("starsim_jax.model", "starsim_jax.lib"))}
    concrete = {x for x in made if not any(y in made for y in x.__subclasses__()) or x in public}
    # These are made from what is declared.
    assert {x.__name__ for x in concrete} - {*kinds.CALLED, *kinds.PIECES} == {"Result", "BirthInflow", "Innovations"}


def test_a_file_names_a_class_by_its_tag_whatever_it_is_called(path):
    ss.save(path, models.decay())
    ss.Transition.__name__ = "Renamed"
    try:
        ss.save(renamed := path.with_name("renamed.ssj"), models.decay())
    finally:
        ss.Transition.__name__ = "Transition"
    assert_same_model(ss.load(renamed), ss.load(path))


def test_the_librarys_classes_hash_as_they_did_in_version_1():
    """A file holds hashes of what the user's code reads, and loading warns if they differ."""
    classes = [ss.Sim, ss.Disease, ss.Pregnancy, ss.Model, ss.State, ss.Module, ss.SimData, ss.SIR, ss.solvers.ode]
    assert digest([*classes, type(ss.BoolState("x")), type(ss.options), ss.jit])[:16] == "0c55e6dd858c6b78"


def test_declarations_are_shown_as_their_calls():
    disease = ss.SIR()
    assert repr(ss.RandomNet(8, name="work")) == "RandomNet(8, name='work')"
    assert repr(ss.modify(disease.pars.beta, multiply=models.fading)) == "modify(sir.beta, multiply=fading)"
    assert repr(ss.contacts(np.ones((16, 16)))) == "contacts(<ndarray of shape (16, 16)>)"
    writer = RecordWriter()
    writer.write(list(models.declared().values()))
    shown = [repr(x) for _, x in writer._numbers.values() if kinds.kind_of(x) in kinds.CALLED]
    shown += map(repr, (disease.pars, disease.I.frac, disease.S | disease.I, disease.I.time_in, ss.person))
    assert len(shown) > 100 and not [text for text in shown if " at 0x" in text or len(text) > 200]


def test_version_1_of_a_sim_of_agents_opens_and_runs():
    sim = ss.load(VERSION_1 / "sim.ssj")
    for each in (sim, sim.new().run()):
        np.testing.assert_array_equal(each.results["prevalence"].values, [0.25, 0.5, 0.75, 1, 1])
        log = each.infection_log.to_df()
        assert (log.source.tolist(), log.target.tolist()) == ([None, *"abc"], [*"abcd"])


def test_version_1_of_a_multisim_opens():
    msim = ss.load(VERSION_1 / "multisim.ssj")
    left, chance = msim.results["I"].values[:, -1].reshape(2, 20), np.exp(-10 * np.array([0.1, 0.2]))
    assert (abs(left.mean(1) - 1000 * chance) < 4 * np.sqrt(1000 * chance * (1 - chance) / 20)).all()
    assert msim.to_df().groupby("point").rate.first().tolist() == [0.1, 0.2]


def test_version_1_of_a_fit_opens_and_goes_on():
    fit = ss.load(VERSION_1 / "fit.ssj")
    assert fit.pars == pytest.approx(dict(beta=1.7266, gamma=0.5410, phi_inv=0.0835), abs=2e-4)
    assert fit.resume().log_likelihood == pytest.approx(-60.8350, abs=1e-3)


def test_a_sim_comes_back_with_its_results_notes_and_files(again, tmp_path):
    (cases := tmp_path / "cases.csv").write_text("Date;I\n15.01.2024;1,5\n22.01.2024;7\n")
    (matrix := tmp_path / "matrix.csv").write_text("2,1\n1,3\n")
    options = dict(stratify=dict(age=[0, 15]), start="2024-01-01", total_pop=100, data=cases)
    sim = ss.Sim(ss.SIR(dur_inf=ss.lognormal(5, 2)), ss.contacts(matrix), **options).run()
    cases.unlink()
    matrix.write_text("9,9\n9,9\n")
    loaded = again(sim)
    assert loaded.notes == sim.notes != []
    assert_same_results(loaded.results, sim.results)
    assert_same_results(again(loaded).new().run().results, sim.results)
    np.testing.assert_array_equal(loaded.comparisons()[0].observed.values, [1.5, 7])
    assert repr(loaded) == repr(sim)


def test_an_array_that_changes_later_is_saved_as_it_was(again):
    matrix = np.ones((2, 2))
    sim = ss.Sim(ss.SIR(), ss.contacts(matrix), stratify=dict(age=[0, 15]))
    matrix *= 2
    assert again(sim).sir.R0() == pytest.approx(6)


def test_scenarios_come_back_with_their_failures_and_can_be_compared(again):
    sim, sweep = models.decay(), dict(rate=[0.1, -1])
    with pytest.warns(UserWarning, match="failed"):
        msim = ss.parallel(dict(small=sim, large=sim.new(total_pop=2000)), n_runs=3, pars=sweep, keep="I")
    loaded = again(msim)
    pd.testing.assert_frame_equal(loaded.to_df(), msim.to_df())
    pd.testing.assert_frame_equal(loaded.diff().to_df(), msim.diff().to_df())
    assert loaded.n_failed == 6 and loaded.runs["small"].problem(4) == msim.runs["small"].problem(4)
    with pytest.raises(ss.CapabilityError, match=r"call diff\(\) again"):
        again(msim.diff())


def test_what_a_function_kept_opens_without_it_and_can_be_saved_again(again):
    kept = collections.namedtuple("Kept", "left")

    def make(day):
        return lambda results: kept(results["I"].values[day])

    msim = ss.parallel(models.decay(), n_runs=3, keep=make(-1))
    loaded = again(msim)
    np.testing.assert_array_equal(loaded.results.left, msim.results.left)
    with pytest.raises(ValueError, match=r"'lambda', in keep= of ss\.parallel"):
        loaded.run()
    np.testing.assert_array_equal(again(loaded, make(0)).run().results.left, msim.results.left)


@pytest.mark.parametrize("part", ["state", "vector"])
def test_a_fit_opens_whole_after_its_method_has_changed(path, fit, part):
    def as_if_older(manifest):
        manifest["outcome"]["no longer kept"] = 1
        if part == "state":
            manifest["state"]["state"][0] = "optimisers.Gone"
        else:
            manifest["outcome"]["x"]["array"][2].reverse()

    ss.save(path, fit)
    manifest, arrays, _ = read_archive(path)
    as_if_older(manifest)
    write_archive(path, manifest, arrays)
    ss.save(path, ss.load(path))
    loaded = ss.load(path)
    assert loaded.pars == pytest.approx(fit.pars, rel=1e-12)
    with pytest.raises(ss.CapabilityError, match="cannot be resumed"):
        loaded.resume()


def test_a_fit_comes_back_with_its_table_and_its_sim(again, fit):
    loaded = again(fit)
    assert (loaded.pars, loaded.table, loaded.notes, loaded.loss) == (fit.pars, fit.table, fit.notes, fit.loss)
    assert_same_results(loaded.sim.results, fit.sim.results)


@pytest.mark.slow
def test_chains_go_on_from_a_file_as_they_would_have(again):
    with pytest.warns(ss.FitWarning):
        fit = models.school().fit(likelihood=ss.poisson(), method="nuts", chains=2, warmup=20, draws=10)
        loaded = again(fit)
        np.testing.assert_equal(loaded.samples, fit.samples)
        np.testing.assert_equal(loaded.resume(5).samples, fit.resume(5).samples)
    assert loaded.problems == fit.problems


def test_code_is_asked_for_by_name_and_place(path):
    ss.save(path, models.with_code())
    with pytest.raises(ValueError, match=r"'Rate', in rate= of S >> I\n  'fading', in multiply= of ss\.modify"):
        ss.load(path)
    assert b"** (t" not in zipfile.ZipFile(path).read("manifest.json")
    assert_same_model(ss.load(path, code=models.with_code()), models.with_code())
    assert_same_model(ss.load(path, code=[models.fading, models.Rate]), models.with_code())


def test_a_network_gets_its_weights(path):
    def make(size, seed):
        net = eqx.nn.Linear("scalar", size, key=jax.random.key(seed))
        return lambda t: net(t)[0] ** 2

    ss.save(path, sim := sir(make(2, 0)))
    assert_same_model(ss.load(path, make(2, 1)), sim)
    with pytest.raises(ValueError, match=r"weights of the shapes \[\(2, 1\), \(2,\)\], not \[\(3, 1\)"):
        ss.load(path, make(3, 0))


def ways_to_read(value):
    """Functions of time that each give `value`, which they keep in different places."""

    @dataclasses.dataclass(frozen=True)
    class Settings:
        beta: float

        def __call__(self, t):
            return self.beta * value / value

        def method(self, t):
            return self.beta

    class Named(typing.NamedTuple):
        beta: float

    class Layer(eqx.Module):
        scale: float

        def __call__(self, t):
            return self.scale * value

    def logged(function):
        return functools.wraps(function)(lambda t: function(t))

    settings, named, space = Settings(value), Named(value), types.SimpleNamespace(beta=value)
    module, table = types.ModuleType("my_settings"), jnp.full(9, value)
    module.BETA = value
    return {
        "dataclass": lambda t: settings.beta,
        "named tuple": lambda t: named.beta,
        "namespace": lambda t: space.beta,
        "module": lambda t: module.BETA,
        "JAX array": lambda t: table[jnp.asarray(t, int)],
        "callable": settings,
        "method": settings.method,
        "equinox": Layer(value),
        "decorated": logged(lambda t: value),
        "jax.jit": jax.jit(lambda t: value),
        "ss.jit": ss.jit(lambda t: value),
    }


@pytest.mark.parametrize("way", ways_to_read(1))
def test_code_gets_its_saved_values_wherever_it_keeps_them(again, way):
    sim, other = sir(ways_to_read(0.25)[way]), ways_to_read(0.75)[way]
    loaded = again(again(sim, other), other)
    beta = loaded.diseases["sir"].infection.rate
    (function,) = {x.function for x in beta.walk() if isinstance(x, Function)}
    assert function(jnp.array(1.0)) == ways_to_read(0.25)[way](1.0) != other(1.0)


def test_what_cannot_be_put_back_is_warned_of(path):
    def make(value):
        curve = np.polynomial.Polynomial([value])
        return lambda t: float(curve(0))

    ss.save(path, sir(make(0.25)))
    ss.load(path, make(0.25))
    with pytest.warns(UserWarning, match="curve, which lambda reads, is not as it was"):
        ss.load(path, make(0.75))


def test_a_loop_that_changes_what_a_function_reads_saves_each_sim_as_it_was(again):
    def beta(t):
        return settings["beta"] * level

    settings, sims = {}, {}
    for level in (0.25, 0.5):
        settings["beta"] = level
        sims[level] = sir(beta).init()
    level = 9
    for name, sim in again(ss.MultiSim(sims), beta).sims.items():
        assert_same_model(sim, sims[name])
        assert name**2 in np.hstack(sim.lowered.constants)


def test_a_module_is_saved_with_what_it_read_when_its_sim_was_made(again):
    class Recorder(ss.Analyzer):
        def step(self):
            self.seen = level

    level = 1
    sim = sir(0.3, analyzers=Recorder()).init()
    level = 2
    sim.run()
    level = 3
    assert again(sim, Recorder).new().run().recorder.seen == sim.recorder.seen == 1


def test_a_module_keeps_its_kinds_of_tallies_and_what_its_parent_reads(again):
    def make(size):
        class Parent(ss.Analyzer):
            def step(self):
                self.sizes["parent"].append(size)

        class Child(Parent):
            def __init__(self):
                self.sizes, self.seen, self.counts = collections.defaultdict(list), set(), collections.Counter()
                self.last, self.rng, self.folder = collections.deque(maxlen=1), np.random.default_rng(1), Path("out")

            @staticmethod
            def half():
                return size / 2

            def step(self):
                super().step()
                self.seen.add(self.folder / str(self.half()))
                self.counts[self.ti] += 1
                self.last.append(self.rng.random())

        return Child

    sim = sir(0.3, analyzers=make(4)()).run()
    loaded = again(again(sim, make(6)), make(6))
    for child in (loaded.child, loaded.new().run().child):
        assert (child.sizes, child.seen) == ({"parent": [4] * 4}, {Path("out/2.0")})
        assert (child.counts, child.last) == (sim.child.counts, sim.child.last)


def test_a_file_holds_neither_the_environment_nor_columns_that_were_left_out(path, monkeypatch):
    monkeypatch.setenv("TOKEN", "private")
    environ, frame = os.environ, pd.DataFrame(dict(day=[1, 2], I=[3, 4], patient="private"))
    ss.save(path, sir(lambda t: float(environ.get("BETA", 1)), data=ss.SimData(frame, columns=["day", "I"])))
    with zipfile.ZipFile(path) as archive:
        assert not any(b"private" in archive.read(name) for name in archive.namelist())


def test_frames_of_periods_intervals_and_decimals_need_no_code(again):
    bands = pd.IntervalIndex.from_breaks([0, 15, 99], "left")
    data = pd.DataFrame(dict(date=pd.period_range("2024-01-02", periods=2), infection=[decimal.Decimal(3), 4]))
    data.attrs["period"] = 1
    contacts = ss.contacts(pd.DataFrame(np.eye(2), bands, bands))
    sim = ss.Sim(ss.SIR(), contacts, stratify=dict(age=[0, 15]), start="2024-01-01", data=data)
    loaded = again(sim)
    assert_same_model(loaded, sim)
    assert loaded.data.to_df().equals(sim.data.to_df()) and loaded.data.tables[0].period == 1


def test_a_solver_of_diffrax_needs_no_code(again):
    import diffrax

    solver = ss.solvers.ode(diffrax.Heun())
    assert again(ss.Sim(ss.SIR(), solver=solver)).pars.solver == solver


def test_a_function_gets_the_values_and_the_states_that_it_read(path):
    def declare(cut):
        S, I = ss.states("S I")

        def hazard(t):
            return cut * I.frac

        return hazard, ss.Sim(ss.Disease(S >> I @ hazard, init_n=1), stop=5)

    sims = {cut: declare(cut)[1] for cut in (0.1, 0.2)}
    ss.save(path, ss.MultiSim(sims))
    hazard, _ = declare(9.0)
    for cut, sim in ss.load(path, code=[hazard]).sims.items():
        assert_same_model(sim, sims[cut])
    assert 9.0 in [cell.cell_contents for cell in hazard.__closure__ if isinstance(cell.cell_contents, float)]


def test_lambdas_are_told_apart_and_changed_code_is_warned_of(path):
    early, late = lambda t: 0.1 * (t < 3), lambda t: 0.1 * (t > 3)
    sim = ss.Sim([ss.SIR(beta=early), ss.SIS(beta=late)], stop=5)
    ss.save(path, sim)
    assert_same_model(ss.load(path, code=[late, early]), sim)
    with pytest.raises(ValueError, match="'lambda 2', in rate= of S >> I"):
        ss.load(path, code=[early])
    with pytest.warns(UserWarning, match="lambda 2 is not the code that"):
        ss.load(path, code={"lambda": early, "lambda 2": early})
    ss.save(path, sir(lambda t: jnp.array([1, 0.5, 1])[1]))
    with pytest.warns(UserWarning, match="lambda is not the code that"):
        ss.load(path, code=lambda t: jnp.array([1, 0.2, 1])[1])


def test_a_module_comes_back_with_its_results_and_its_findings(again):
    counter = models.Counter()
    counter.least = 130
    sim = ss.Sim(ss.SIR(), analyzers=counter, stop=4).run()
    loaded = again(sim, [models.Counter])
    assert loaded.counter.days == sim.counter.days == loaded.new().run().counter.days == [2, 3, 4]
    np.testing.assert_array_equal(loaded.results["double"].values, 2 * sim.results["I"].values)
    with pytest.raises(RuntimeError, match="keeps its people"):
        _ = loaded.people
    with pytest.raises(ss.CapabilityError, match="A paused sim cannot be saved"):
        again(sim.new().run(until=2))


def test_a_subclass_that_only_declares_is_not_needed(again):
    class Flu(ss.Disease):
        S, I, R = ss.states("S I R")
        infection, recovery, init_n, R0 = S >> I @ 1 * I, I >> R @ 0.2, 5, 2.5

    assert again(ss.Sim(Flu())).sir.R0() == pytest.approx(2.5)


def test_a_sim_that_was_altered_is_not_saved_as_another(path):
    move = (disease := ss.SIR()).recovery
    move.dur = ss.days(3)
    with pytest.raises(ss.CapabilityError, match="gives another model"):
        ss.save(path, ss.Sim(disease))
    assert not list(path.parent.iterdir())


def test_a_failed_write_leaves_the_old_file_and_its_privacy(path, monkeypatch):
    ss.save(path, models.decay())
    path.chmod(0o600)
    ss.save(path, models.decay())
    before = path.read_bytes()

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        ss.save(path, models.strains())
    assert (path.read_bytes(), list(path.parent.iterdir()), path.stat().st_mode & 0o777) == (before, [path], 0o600)


def test_a_file_that_is_cut_short_or_damaged_never_opens_as_another(path):
    whole = (VERSION_1 / "multisim.ssj").read_bytes()
    expected = ss.load(VERSION_1 / "multisim.ssj").to_df()
    for length in (0, 1, 30, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="is cut short or damaged"):
            ss.load(path)
    for position in range(2, len(whole), 41):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            pd.testing.assert_frame_equal(ss.load(path).to_df(), expected)
        except (ValueError, MemoryError) as error:
            assert path.name in str(error)


def faster(manifest):
    """Double the rate of recovery in the model, and not in its results."""
    manifest["objects"] = json.loads(json.dumps(manifest["objects"]).replace("0.1", "0.2"))


def test_a_file_that_was_edited_says_so_until_it_is_run_again(path, again, tmp_path):
    sim = models.decay().run()
    np.save(zeros := tmp_path / "zeros.npy", np.zeros(3))
    for change, members in [
        (faster, {}),
        (lambda manifest: manifest.pop("checksum"), {}),
        (lambda manifest: manifest.update(version=1), {}),
        (None, {"arrays/9.npy": zeros.read_bytes()}),
    ]:
        ss.save(path, sim)
        with pytest.warns(UserWarning, match="was edited after ss.save wrote it"):
            loaded = ss.load(rewritten(path, change, **members))
    with pytest.warns(UserWarning, match="was edited"):
        again(loaded)
    again(loaded.run())
    # Packing the same contents another way is no edit.
    ss.load(rewritten(path))
    with pytest.raises(ValueError, match="damaged") as raised:
        ss.load(rewritten(path, lambda manifest: manifest.pop("sim")))
    assert "has been edited" in raised.value.__notes__[0]


def test_a_part_that_is_named_like_a_later_method_of_the_results_still_opens(path, monkeypatch):
    ss.save(path, sim := ss.Sim(ss.SIR(name="later"), stop=3, solver="gillespie").run())
    monkeypatch.setattr(type(sim.results), "later", None, raising=False)
    loaded = ss.load(path)
    assert_same_results(loaded.results, sim.results)
    assert_same_results(loaded.new().run().results, sim.results)


def test_files_that_are_newer_foreign_or_huge_are_refused(path, monkeypatch):
    ss.save(path, models.decay())
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match=r"Loading .* over the limit"):
        patch.setattr(ss.options, "max_memory", 1e6)
        ss.load(rewritten(path, padding=bytes(2 * 10**6)))
    with pytest.raises(ValueError, match=r"format version 4, .* Upgrade"):
        ss.load(rewritten(path, lambda manifest: manifest.update(version=4)))
    path.write_bytes(pickle.dumps([1]))
    with pytest.raises(ValueError, match=r"was not written by ss\.save"):
        ss.load(path)
    with pytest.raises(TypeError, match="a path, and then a sim"):
        ss.save(models.decay(), path)
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        ss.save(path / "inner.ssj", models.decay())


def test_a_file_can_neither_unpickle_nor_call_nor_read_other_files(path, tmp_path):
    (other := tmp_path / "other.csv").write_text("day,I\n1,2\n")
    np.save(pickled := tmp_path / "objects.npy", np.array([{}], object), allow_pickle=True)

    def record(kind, manifest):
        return next(each for each in manifest["objects"] if each["kind"] == kind)

    def with_stray_tie(manifest):
        record("Edges", manifest)["keywords"]["pairs"]["array"][2][0] = 10**6

    changes = {
        "damaged.*'print'": (lambda manifest: record("Edges", manifest).update(kind="print"), {}),
        "names another file": (lambda manifest: record("Sim", manifest)["keywords"].update(data=str(other)), {}),
        "the id 1,000,000": (with_stray_tie, {}),
        "damaged.*allow_pickle": (None, {"arrays/0.npy": pickled.read_bytes()}),
    }
    for message, (change, members) in changes.items():
        ss.save(path, models.chain())
        with pytest.raises(ValueError, match=message):
            ss.load(rewritten(path, change, **members))


def test_a_sim_whose_dwell_time_sends_it_to_agents_is_saved_as_agents(path, recwarn):
    disease = ss.SIR(dur_inf=ss.binom(n=ss.by(age=[4, 8]), p=0.2))
    ss.save(path, sim := ss.Sim(disease, stratify=dict(age=[0, 15]), stop=5).run())
    loaded = ss.load(path)
    assert loaded.solver.name == "abm" and not recwarn.list
    np.testing.assert_array_equal(loaded.results.I.values, sim.results.I.values)
