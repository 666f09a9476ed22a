"""The models of test_features.py as equations written by hand and solved by SciPy. Nothing here uses the library.

Each function gives the results that its feature compares, on days 0 to 30, with flows as running totals.
"""

from types import SimpleNamespace

import numpy as np
from scipy import stats
from scipy.integrate import solve_ivp

N, DAYS = 200_000, np.arange(31)
AGES, PLACES = N * np.array([0.3, 0.5, 0.2]), N * np.array([0.5, 0.3, 0.2])


def solve(slopes, start, at=None, breaks=(), first=0):
    """Equations that may have delays of a day or more, by the method of steps.

    `slopes(t, y, ago)` gives a dict, where `ago(delay)` is the state that long before, or None before the start. A
    state that only `slopes` names starts at 0. `at[t](y)` changes the state just after the time t is recorded.
    """
    at, pieces, rows = at or {}, [], []
    zeros = slopes(first, SimpleNamespace(**start), lambda _: None)
    shapes = {name: np.shape(value) for name, value in (zeros | start).items()}
    ends = np.cumsum([int(np.prod(shape)) for shape in shapes.values()])[:-1]

    def packed(values):
        return np.concatenate([np.broadcast_to(values.get(name, 0.0), shape).ravel() for name, shape in shapes.items()])

    def unpacked(y):
        parts = zip(shapes.items(), np.split(np.array(y, float), ends), strict=True)
        return SimpleNamespace(**{name: part.reshape(shape)[()] for (name, shape), part in parts})

    def earlier(t):
        return None if t < first else unpacked(next(each for since, each in reversed(pieces) if since <= t)(t))

    y, times = packed(start), sorted({*range(first, 31), *at, *breaks})
    for begin, end in zip(times, [*times[1:], None], strict=True):
        rows += [vars(unpacked(y))] * (begin in DAYS)
        if end is None:
            break
        if begin in at:
            at[begin](changed := unpacked(y))
            y = packed(vars(changed))

        def slope(t, y, begin=begin, end=end):
            t = np.clip(t, begin + 1e-9, end - 1e-9)
            return packed(slopes(t, unpacked(y), lambda delay: earlier(t - delay)))

        solution = solve_ivp(slope, (begin, end), y, rtol=1e-7, atol=1e-4, dense_output=True)
        pieces.append((begin, solution.sol))
        y = solution.y[:, -1]
    return SimpleNamespace(**{name: np.array([row[name] for row in rows]) for name in shapes})


def then(flow, state):
    """A flow at an earlier time."""
    return 0.0 if state is None else flow(state)


def sir_slopes(y, hazard, recovery=1 / 8):
    return dict(S=-hazard * y.S, I=hazard * y.S - recovery * y.I, R=recovery * y.I, infection=hazard * y.S)


def seeded(people, share=0.02):
    return dict(S=people * (1 - share), I=people * share, R=people * 0.0)


def fixed_delays():
    def infection(y):
        return 0.5 * y.S * (y.I1 + y.I2) / (N - y.death)

    def admission(y):
        return 0.3 * y.I2 / 3

    def slopes(t, y, ago):
        onset = then(infection, ago(4.1)) * np.exp(-0.03 * 4.1)
        mortal, free = then(admission, ago(1)), then(admission, ago(3)) * np.exp(-0.05 * 2)
        return dict(
            S=0.03 * y.E - infection(y),
            E=infection(y) - onset - 0.03 * y.E,
            I1=onset - y.I1 / 3,
            I2=(y.I1 - y.I2) / 3,
            H0=admission(y) - mortal,
            H1=mortal - free - 0.05 * y.H1,
            H2=free - 0.35 * y.H2,
            abortive=0.03 * y.E,
            death=0.05 * (y.H1 + y.H2),
        )

    y = solve(slopes, dict(S=0.98 * N, I1=0.02 * N) | dict.fromkeys(["E", "I2", "H1", "H2", "death"], 0.0))
    return dict(E=y.E, I=y.I1 + y.I2, H=y.H0 + y.H1 + y.H2, abortive=y.abortive, death=y.death)


def bins_of_time():
    def infection(y):
        return 0.35 * y.S * (y.A + y.B) / N

    def slopes(t, y, ago):
        new, short, long = infection(y), 0.6 * then(infection, ago(3)), 0.4 * then(infection, ago(9.5))
        return dict(S=-new, A=0.6 * new - short, B=0.4 * new - long, C=long / 2, course=new)

    def seeds_leave(y):
        y.B, y.C = y.B - 0.02 * N, y.C + 0.01 * N

    return vars(solve(slopes, dict(S=0.98 * N, A=0.0, B=0.02 * N), {9.5: seeds_leave}))


def racing_delays():
    """The young recover after 8.5 days, before they would die. The old die after 6.5."""
    sizes = N * np.array([0.6, 0.4])

    def infection(y):
        return 0.3 * y.S * y.I.sum() / N

    def slopes(t, y, ago):
        ending = np.array([then(lambda x, i=i: infection(x)[i], ago(delay)) for i, delay in enumerate([8.5, 6.5])])
        return dict(S=-infection(y), I=infection(y) - ending, R=ending[0], D=ending[1])

    def seeds_recover(y):
        y.I[0], y.R = y.I[0] - 0.02 * sizes[0], y.R + 0.02 * sizes[0]

    def seeds_die(y):
        y.I[1], y.D = y.I[1] - 0.02 * sizes[1], y.D + 0.02 * sizes[1]

    y = solve(slopes, dict(S=0.98 * sizes, I=0.02 * sizes), {8.5: seeds_recover, 6.5: seeds_die})
    return {"I age": y.I, "R": y.R, "D": y.D}


def reservoir():
    def slopes(t, y, ago):
        new, shed = 0.5 * y.S * y.W / (y.W + 1e5), 2 * y.I.sum()
        return dict(S=-new - 0.002 * y.S, I=new - 0.202 * y.I, W=shed - 0.5 * y.W, shedding=shed)

    y = solve(slopes, dict(S=0.99 * AGES, I=0.01 * AGES, W=0.0))
    return {"I age": y.I, "W": y.W, "shedding": y.shedding}


def vectors():
    def bite(y):
        return 0.2 * y.Sm * y.I / N

    def slopes(t, y, ago):
        return dict(
            I=0.1 * y.Im * (N - y.I) / N - 0.05 * y.I,
            Sm=4e4 - bite(y) - 0.1 * y.Sm,
            Im=then(bite, ago(5)) * np.exp(-0.5) - 0.1 * y.Im,
            bite=bite(y),
        )

    return vars(solve(slopes, dict(I=0.05 * N, Sm=4e5, Im=0.0)))


def commuting():
    x, y = np.array([0, 1, 3]), np.array([0, 1, 0])
    pull = PLACES / ((x - x[:, None]) ** 2 + (y - y[:, None]) ** 2 + np.diag([np.inf] * 3))
    away = 0.5 * np.array([[0, 0.2, 0], [0.1, 0, 0.3], [0, 0, 0]]) + 0.05 * pull / pull.sum(1, keepdims=True)
    time_in = away + np.diag(1 - away.sum(1))

    def slopes(t, y, ago):
        return sir_slopes(y, 0.3 * time_in @ (y.I @ time_in / (PLACES @ time_in)))

    return {"I place": solve(slopes, seeded(PLACES, np.array([0.04, 0, 0]))).I}


def migration():
    rates = np.array([[0, 0.02, 0.01], [0.01, 0, 0], [0.03, 0.01, 0]])

    def slopes(t, y, ago):
        people = y.S + y.I + y.R
        change = sir_slopes(y, 0.3 * y.I / people)
        moved = {name: change[name] + getattr(y, name) @ (rates - np.diag(rates.sum(1))) for name in "SIR"}
        return moved | dict(migration=people @ rates.sum(1))

    def register(*rows):
        def move(y):
            for source, dest, n in rows:
                share = n / (y.S + y.I + y.R)[source]
                for people in (y.S, y.I, y.R):
                    people[[source, dest]] += share * people[source] * np.array([-1, 1])

        return move

    moves = {2.5: register((0, 1, 20_000), (1, 2, 30_000)), 10.5: register((2, 0, 10_000))}
    y = solve(slopes, seeded(PLACES, np.array([0.04, 0, 0])), moves)
    return {"I place": y.I, "S place": y.S, "migration": y.migration}


def partial_dimensions():
    """The axes are severity, for the infectious; bouts; and risk, whose last level is the young's `none`."""
    severity, risks = np.array([0.7, 0.3])[:, None, None], np.array([0.8, 0.2, -1])
    people = N * np.array([[0.7 * 0.8, 0.7 * 0.2, 0.3], [0, 0, 0]])

    def slopes(t, y, ago):
        new = 0.35 * y.I.sum() / N * y.S * np.array([[1], [0.5]]) * [1, 2, 0.5]
        arriving, recovering = severity * np.array([[0], [1]]) * new.sum(0), np.array([0.2, 0.1])[:, None, None] * y.I
        worsening = 0.05 * y.I[0] * np.array([-1, 1])[:, None, None]
        change = dict(S=0.05 * y.R - new, I=arriving + worsening - recovering, R=recovering.sum(0) - 0.05 * y.R)
        aged = {name: slope + 0.02 * getattr(y, name)[..., 2:] * risks for name, slope in change.items()}
        return aged | dict(infection=arriving.sum((1, 2)))

    y = solve(slopes, dict(S=0.98 * people, I=0.02 * people * severity, R=0 * people))
    return {
        "I severity": y.I.sum((2, 3)),
        "S bouts": y.S.sum(2),
        "R risk": y.R.sum(1),
        "infection severity": y.infection,
    }


def binned_trait_after_burn_in():
    edges, shape, scale = [0, 0.5, 1.5, np.inf], 1 / 0.64, 0.64
    shares = np.diff(stats.gamma.cdf(edges, shape, scale=scale))
    means = np.diff(stats.gamma.cdf(edges, shape + 1, scale=scale)) / shares

    def slopes(t, y, ago):
        return sir_slopes(y, 0.3 * means * y.I.sum() / (N + y.births))

    def born(y):
        y.S, y.births = y.S + 5000 * shares, y.births + 5000

    y = solve(slopes, seeded(N * shares) | dict(births=0.0), {3: born, 9: born}, first=-5)
    return {"I rel_sus": y.I, "births": y.births}


def branching():
    def slopes(t, y, ago):
        new = 0.25 * y.I * np.exp(-0.01 * t)
        return dict(S=-0.01 * y.S, E=new - 0.3 * y.E, I=0.3 * y.E - 0.2 * y.I, infection=new)

    return vars(solve(slopes, dict(S=N - 8000.0, E=0.0, I=8000.0)))


def strains_with_immunity():
    def slopes(t, y, ago):
        hazards, recovering = np.array([0.3, 0.4]) * y.I / N, np.array([0.12, 0.15]) * y.I
        again = y.R[:, None] * np.array([[0, 0.6], [0.2, 0]]) * hazards
        new = y.S * hazards + again.sum(0)
        return dict(S=-y.S * hazards.sum(), I=new - recovering, R=recovering - again.sum(1), infection=new)

    y = solve(slopes, dict(S=0.96 * N, I=N * np.array([0.03, 0.01]), R=np.zeros(2)))
    return {"I strain": y.I, "R strain": y.R, "infection strain": y.infection}


def sets_of_strains():
    def slopes(t, y, ago):
        a, b, both = y.I
        to_a, to_b = 0.3 * (a + both) / N, 0.25 * (b + both) / N
        return dict(
            S=0.1 * a + 0.12 * b - (to_a + to_b) * y.S,
            I=np.array(
                [
                    to_a * y.S + 0.12 * both - (0.7 * to_b + 0.11) * a,
                    to_b * y.S + 0.11 * both + 0.01 * a - (0.7 * to_a + 0.12) * b,
                    0.7 * (to_b * a + to_a * b) - 0.23 * both,
                ]
            ),
            clearance=0.1 * (a + both) + 0.12 * (b + both),
        )

    y = solve(slopes, dict(S=0.96 * N, I=N * np.array([0.02, 0.02, 0])))
    return {"I strain": y.I, "S": y.S, "clearance": y.clearance}


def independent_strains():
    y = solve(lambda t, y, ago: sir_slopes(y, np.array([0.3, 0.4]) * y.I / N), seeded(np.full(2, N)))
    return {"sir.I": N * (1 - (1 - y.I / N).prod(1)), "sir_b.R": y.R[:, 1], "sir.infection": y.infection.sum(1)}


def modifiers():
    def slopes(t, y, ago):
        # A contact between two children is cut at both of its ends.
        school = 0.1 * np.array([4 * 0.3 ** (2 * (t > 5)), 1, 0.5]) * y.I / AGES
        recovery = np.array([1, 1, 1 + (10 < t < 20)]) / 8
        return sir_slopes(y, (1 - 0.3 * y.is_on) * (0.06 * 3 * y.I.sum() / N + school), recovery)

    def check(y):
        y.is_on = 1.0 * (y.I.sum() / N > (0.001 if y.is_on else 0.05))

    return {"I age": solve(slopes, seeded(AGES) | dict(is_on=0.0), dict.fromkeys(range(30), check)).I}


def joint_diseases():
    """Rows are the flu's S, two stages and R, and columns the cold's S and two stages."""

    def slopes(t, y, ago):
        people, change = y.people, np.zeros((4, 3))
        flu = 0.3 * people[1:3].sum() / people.sum() * people[0] * [1, 3, 3]
        cold = 0.25 * people[:, 1:].sum() / people.sum() * people[:, 0] * [1, 1, 1, 0.2]
        change += [-flu, flu - people[1] / 4, (people[1] - people[2]) / 4, 0.9 * people[2] / 4]
        change += np.transpose([people[:, 2] / 5 - cold, cold - people[:, 1] / 5, (people[:, 1] - people[:, 2]) / 5])
        return dict(people=change, infection=cold.sum())

    def treat(y):
        y.people = y.people @ np.array([[1, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5]])

    y = solve(slopes, dict(people=N * np.outer([0.98, 0.02, 0, 0], [0.9, 0.1, 0])), {10: treat})
    by_cold = y.people[:, 1:3].sum(1) @ np.array([[1, 0], [0, 1], [0, 1]])
    return {"flu.I cold": by_cold, "cold.I": y.people[..., 1:].sum((1, 2)), "cold.infection": y.infection}


def vaccines(efficacy=0.6):
    """The axes are the leaky vaccine (waiting, without, protected), the other (without, protected, failed), and age."""
    # The willing 60% are served from the oldest down, at 3,000 a day.
    ends = np.cumsum(0.6 * AGES[::-1])[::-1] / 3000
    people = np.einsum("i,j,k", [0.6, 0.4, 0], [1, 0, 0], AGES)
    susceptibility = np.outer([1, 1, 1 - efficacy], [1, 0, 1])[..., None]

    def slopes(t, y, ago):
        waiting = (y.S + y.I + y.R)[0].sum(0)
        turn = 3000 * (np.arange(3) == (t < ends).sum() - 1) / np.maximum(waiting, 1e-2)
        change = sir_slopes(y, 0.4 * y.I.sum() / N * susceptibility)
        for name in "SIR":
            given, waned = turn * getattr(y, name)[0], getattr(y, name)[2] / 20
            change[name] = change[name] + np.array([-given, waned, given - waned])
        return change | dict(rollout=turn * waiting)

    def campaign(y):
        for people in (y.S, y.I, y.R):
            reached = people[:, 0] * [0.3, 0.3, 0]
            people += reached[:, None] * np.array([-1, 0.7, 0.3])[:, None]
            y.campaign += reached.sum()

    def seed(y):
        cases = 4000 * y.S / y.S.sum()
        y.S, y.I = y.S - cases, y.I + cases

    y = solve(slopes, seeded(people, 0.005) | dict(campaign=0.0), {2: campaign, 12: campaign, 4: seed})
    protected = y.S.sum((2, 3)) @ np.array([[1, 0], [1, 0], [0, 1]])
    return {
        "I age": y.I.sum((1, 2)),
        "S vaccine": protected,
        "rollout.reached age": y.rollout,
        "campaign.reached": y.campaign,
    }


def screening():
    """The susceptible are split by whether they have ever tested negative."""

    def slopes(t, y, ago):
        new = 0.4 * y.I / N * y.S * [1, 0.5]
        return dict(S=-new, I=0.9 * new.sum() - y.I / 8, isolated=0.1 * new.sum())

    def screen(y):
        found = 0.4 * 0.8 * y.I
        y.positive, y.cured, y.I = y.positive + found + 0.4 * 0.05 * y.S.sum(), y.cured + 0.7 * found, y.I - 0.7 * found
        y.S = y.S + 0.4 * 0.95 * y.S[0] * np.array([-1, 1])

    start = dict(S=N * np.array([0.98, 0]), I=0.02 * N, positive=0.0, cured=0.0)
    y = solve(slopes, start, dict.fromkeys(range(0, 30, 5), screen))
    return {"I": y.I, "positive": y.positive, "cured": y.cured, "isolation.reached": y.isolated}
