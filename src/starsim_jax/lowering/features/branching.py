"""The population in a derived result of a branching process, whose cases use nobody up."""

from ...model.expressions import ONE, Expr, NonLinearError, linear_terms
from ...model.transitions import Count, State, States


def without_cases(expr: Expr, uninfected: tuple[State, ...]) -> Expr:
    """`expr`, in which a plain sum of all the `uninfected` and some cases is the uninfected alone.

    They still count everyone, so such a sum would count the cases twice. Any other sum is left as it is written.
    """
    try:
        terms = linear_terms(expr, (Count, States))
    except NonLinearError:
        terms = []
    counts = [x for weight, x in terms if weight is ONE and isinstance(x, Count | States)]
    kinds = {(getattr(x, "kind", "n"), getattr(x, "owner", None)) for x in counts}
    members = {state for x in counts for state in x.members}
    if len(counts) == len(terms) and len(kinds) == 1 and set(uninfected) < members and all(x.people for x in members):
        return Count(uninfected, *kinds.pop())
    return expr.map_children(lambda child: without_cases(child, uninfected))
