"""A disease's equations as text, for one group, with its parameters by name."""

from typing import Any

import numpy as np

from ...backend.arrays import known_value
from ...model import expressions
from ...model.conditions import Comparison, Coordinate, Ever, Holds, InState, Joined, Not
from ...model.demography import birth, death
from ...model.distributions import Distribution
from ...model.expressions import Apply, ByNetwork, Expr, Number, Op, factors
from ...model.parameters import Named, Par
from ...model.transitions import Boundary, Count, State, States, Transition, stay
from ...model.trends import Trend
from ...model.units import Quantity
from ...model.varying import By, Noise, Periodic, Seasonal, Stack, TimeSeries
from ...program.program import Block
from ..dwell_times.erlang_stages import MIXED
from ..expressions.time_nodes import Time
from ..pipeline import Lowered
from ..population.group_sizes import Binned
from ..survey.slots import Slot, share_role, transitions_of
from ..user_functions.jaxpr_nodes import TracedCall

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "**": 3}


class _EquationWriter:
    def __init__(self, lowered: Lowered, index: int) -> None:
        scenario = lowered.scenario
        self.lowered, self.disease, self.layout = lowered, scenario.diseases[index], lowered.program.diseases[index]
        self.infections, self.networks = lowered.infections[index].transitions, scenario.networks
        self.gains: dict[Any, list[str]] = {state: [] for state in self.disease.states}
        self.terms: dict[str, list[str]] = {}
        self.of_people: list[str] = []
        # The uninfected side of a branching process, which infection does not use up.
        self.spared = lowered.infections[index].uninfected if scenario.branching else frozenset()
        # What the terms for conveyors stand for.
        self.legend: dict[str, str] = {}

    def slot(self, owner: str, role: str) -> Expr | None:
        return self.lowered.slots.get(Slot(self.disease.name, owner, role))

    def text(self, expr: Expr, least: int = 0) -> str:
        """`expr`, in brackets if it binds less tightly than `least`."""
        text, precedence = self._text(expr)
        return f"({text})" if precedence < least else text

    def _text(self, expr: Expr) -> tuple[str, int]:
        match expr:
            case Op(symbol, left, right):
                level = _PRECEDENCE[symbol]
                if left is expressions.ZERO:
                    return f"-{self.text(right, 2)}", 1
                inner = self.text(left, level + (symbol == "**")), self.text(right, level + (symbol not in "+*"))
                return f" {symbol} ".join(inner), level
            case Par():
                module, _, name = self.lowered.names.get(expr, str(expr.name)).rpartition(".")
                return (name if module in ("", self.disease.name) else f"{module}.{name}"), 4
            case Number(value):
                known = known_value(value)
                return ("c" if known is None or known.size > 1 else f"{known.item():g}"), 4
            case States() | Count():
                names = " + ".join(state.name for state in expr.members)
                level = 1 if len(expr.members) > 1 else 4
                if getattr(expr, "kind", "frac") != "frac":
                    return names, level
                return f"{names if level > 1 else f'({names})'} / N", 2
            case Quantity(Number()) if (
                expr.unit.period != self.lowered.program.timeline.unit or expr.unit.kind == "chance"
            ):
                return f"[{self.text(expr.value)} {expr.unit}]", 4
            case Quantity(value) | Named(value) | By(values=value):
                return self._text(value)
            case TimeSeries(values=value) | Periodic(values=value) | Seasonal(mean=value) | Trend(start=value):
                return f"{self.text(value, 4)}(t)", 4
            case Noise(std):
                return f"noise({self.text(std)})", 4
            case Stack(items) | ByNetwork(values=items):
                return f"[{', '.join(map(self.text, items))}]", 4
            case Distribution():
                return self._mean(expr)
            case InState():
                return f"[in {' or '.join(state.name for state in expr.members)}]", 4
            case Ever():
                return f"[ever {expr.event!r}]", 4
            case Holds(value):
                return self._text(value)
            case Coordinate(dimension):
                return dimension, 4
            case Binned():
                return "bin_mean", 4
            case Comparison(dimension, symbol, level):
                return f"[{dimension} {symbol} {level}]", 4
            case Joined() | Not():
                words = [self.text(child) for child in expr.children()]
                return (f"({f' {expr.symbol} '.join(words)})" if isinstance(expr, Joined) else f"~{words[0]}"), 4
            case Apply(args=args) | TracedCall(args=args):
                name = getattr(expr.function, "__name__", "f")
                return f"{name if name.isidentifier() else 'f'}({', '.join(map(self.text, args))})", 4
        return ("t" if isinstance(expr, Time) else "f(t)"), 4

    def _mean(self, distribution: Distribution) -> tuple[str, int]:
        if "mean" in distribution.names:
            return self._text(distribution.arguments["mean"])
        return f"mean({distribution.family.name}({', '.join(map(self.text, distribution.args))}))", 4

    def product(self, exprs: list[Expr | None], people: str, prefix: str = "") -> str:
        """Coefficients, then the people who move, then what is read from the counts, then the divisors."""
        parts = [part for expr in exprs if expr is not None for part in factors(expr)]
        above = [(self.text(part, 2), part.holds((States, Count))) for part, power in parts if power > 0]
        words = [
            prefix,
            *(text for text, reads in above if not reads),
            people,
            *(text for text, reads in above if reads),
        ]
        divisors = "".join(f" / {self.text(part, 3)}" for part, power in parts if power < 0)
        return (" * ".join(filter(None, words)) or "1") + divisors

    def flow(self, name: str, transition: Transition, people: str, stages: int) -> str:
        who, dwell, rate = (self.slot(name, role) for role in ("who", "dur", "rate"))
        if (stay := self.slot(name, "min_stay")) is not None:
            people = f"{people}[stay >= {self.text(stay)}]"
        if transition.when is not None:
            people = f"{people} * when_{name}(t)"
        if dwell is not None and self.lowered.stages.get((self.disease.name, name)) == MIXED:
            self.legend[f"{name}(t)"] = f"those in {transition.source} whose {self.text(dwell, 2)} ends at t"
            return f"{name}(t)"
        if dwell is not None and "renewal" in self.disease.options:
            steps = (
                "one step before" if name == "removal" else "s steps before, times the generation time's chance of s"
            )
            self.legend[f"{name}(t)"] = f"at the end of each step, those who entered {transition.source} {steps}"
            return f"{name}(t)"
        if dwell is not None and self.lowered.stages.get((self.disease.name, name)) == 0:
            self.legend[f"{name}(t)"] = (
                f"those who entered {transition.source} at t - {self.text(dwell, 2)}, and are still in it"
            )
            return f"{name}(t)"
        if dwell is not None:
            return self.product([who, Op("/", expressions.ONE, dwell)], people, "" if stages == 1 else str(stages))
        assert rate is not None
        extras = [who]
        if name in self.infections:
            extras += [self.slot("", "rel_sus"), self.slot(transition.source.name, "rel_sus")]
        scale = "scale" if name in self.infections and self.slot("", "R0") else ""
        return self.product([*extras, self._with_contacts(rate)], people, scale)

    def _with_contacts(self, rate: Expr) -> Expr:
        """The rate with the contact rate, and each state's rel_trans, written beside its bare states."""
        if not isinstance(rate, States):
            return rate.map_children(self._with_contacts)
        weights = [self.slot(state.name, "rel_trans") for state in rate.members]
        if any(weights):
            terms = [state if w is None else w * state for state, w in zip(rate.members, weights, strict=True)]
            rate = sum(terms[1:], terms[0])
        for factor in (self.slot("", "rel_trans"), _CONTACTS if self.networks else None):
            rate = rate if factor is None else factor * rate
        return rate

    def share(self, name: str, transition: Transition, index: int) -> str:
        given = [self.slot(name, share_role(transition, i)) if s else None for i, s in enumerate(transition.shares)]
        if (own := given[index]) is not None:
            return f"{self.text(own, 2)} * "
        others = [self.text(share, 2) for share in given if share is not None]
        return f"(1 - {' - '.join(others)}) * " if others else ""

    def arrive(self, name: str, transition: Transition, flow: str, staying: str = "") -> None:
        """Add a flow to its destinations. Those who stay are in the compartment `staying`."""
        for index, dest in enumerate(transition.dests):
            part = self.share(name, transition, index) + flow
            if dest is stay and staying:
                self.terms[staying].append(part)
            onward = {x: y for x, y in transitions_of(self.disease).items() if y.source is dest and y.is_instant}
            for other, passing in onward.items():
                branch = self.slot(other, "p") if passing.branch is not None else None
                self.arrive(other, passing, part if branch is None else f"{self.text(branch, 2)} * {part}")
            is_gone = (
                dest in self.spared and isinstance(transition.source, State) and transition.source not in self.spared
            )
            if isinstance(dest, State) and not onward and not is_gone:
                self.gains[dest].append(part)

    def write_block(self, block: Block, label: str, exits: dict[str, Transition]) -> str:
        """Add the exits of one block's compartments, and return the name of the first."""
        staged = [chain.name for chain in block.chains if chain.weights is None]
        staged = [name for name in staged if self.lowered.stages[self.disease.name, name] != MIXED]
        chains = {name: axis for axis, name in enumerate(staged)}
        # Stages that people skip at the declared values are left out.
        shape = tuple(self.lowered.stages[self.disease.name, name] for name in staged)

        def named(stage: tuple[int, ...]) -> str:
            return "_".join([label, *(str(each + 1) for each in stage)])

        for stage in np.ndindex(shape):
            self.terms.setdefault(named(stage), [])
            self.of_people += [] if block.state in self.layout.environmental else [named(stage)]
            for name, transition in exits.items():
                axis = chains.get(name)
                flow = self.flow(name, transition, named(stage), 1 if axis is None else shape[axis])
                is_spared = transition.source in self.spared and name in self.infections
                self.terms[named(stage)] += [] if is_spared else [f"-{flow}"]
                if axis is None or stage[axis] == shape[axis] - 1:
                    again = tuple(0 if i == axis else x for i, x in enumerate(stage))
                    self.arrive(name, transition, flow, "" if is_spared else named(again))
                else:
                    self.terms.setdefault(named(tuple(x + (i == axis) for i, x in enumerate(stage))), []).insert(
                        0, flow
                    )
        return named((0,) * len(shape))

    def write(self) -> str:
        disease, entries = self.disease, []
        transitions = transitions_of(disease)
        for index, state in enumerate(disease.states):
            exits = {name: each for name, each in transitions.items() if each.source is state and not each.is_pulse}
            if any(each.is_instant for each in exits.values()):
                continue
            branches = [name for name, each in exits.items() if each.branch is not None]
            for branch in branches or [""]:
                # The components of a mixture are written as one.
                block = next(
                    x for x in self.layout.blocks if (x.state, x.branch.partition("(")[0].strip()) == (index, branch)
                )
                own = {name: each for name, each in exits.items() if name == branch or name not in branches}
                first = self.write_block(block, "_".join(filter(None, (state.name, branch))), own)
                share = self.slot(branch, "p") if branch else None
                entries.append((state, first, "" if share is None else f"{self.text(share, 2)} * "))
        for name, transition in transitions.items():
            if isinstance(transition.source, Boundary):
                self.arrive(name, transition, self.flow(name, transition, "", 1))
        self._demography()
        for state, first, factor in entries:
            self.terms[first][:0] = [factor + gain for gain in self.gains[state]]
        width = max(map(len, self.terms))
        lines = [f"{f'd{name}/dt':<{width + 4}} = {_joined(terms)}" for name, terms in self.terms.items()]
        if self.lowered.scenario.interventions or self.lowered.scenario.mobility:
            self.legend["left out"] = "the sim's interventions and mobility"
        return "\n".join(lines + [f"{term}: {meaning}" for term, meaning in self.legend.items()])

    def _demography(self) -> None:
        scenario = self.lowered.scenario
        events: list[tuple[Slot, Any]] = [(Slot(event.name, "", "rate"), event) for event in scenario.demography]
        events += [(Slot(d.name, name, "rate"), event) for d in scenario.diseases for name, event in d.events.items()]
        for slot, event in events:
            rate = [self.lowered.slots.get(slot._replace(role=role)) for role in ("who", "rate")]
            if isinstance(event, birth):
                self.gains[self.disease.states[0]].append(self.product(rate, "" if event.is_total else "N"))
            elif isinstance(event, death):
                for name in self.of_people:
                    self.terms[name].append(f"-{self.product(rate, name)}")


_CONTACTS = Par(1.0, "contacts")


def _joined(terms: list[str]) -> str:
    if not terms:
        return " 0"
    rest = "".join(f" - {term[1:]}" if term.startswith("-") else f" + {term}" for term in terms[1:])
    return (terms[0] if terms[0].startswith("-") else f" {terms[0]}") + rest


def equations(lowered: Lowered, index: int) -> str:
    return _EquationWriter(lowered, index).write()
