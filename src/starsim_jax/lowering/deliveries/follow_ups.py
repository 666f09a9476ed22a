"""Follow-ups and contact tracing: deliveries that go by each person's own history, and so need agents."""

from ...errors import CapabilityError, refuse, unknown
from ...model.deliveries import Assignment
from ...model.demography import death
from ...model.schedules import On
from ...model.transitions import Event, State, Transition
from ..context import Context
from ..survey.added_dimensions import ResolvedDelivery


def require_agents_for(context: Context, resolved: ResolvedDelivery) -> None:
    delivery = resolved.delivery
    after = delivery.when if isinstance(delivery.when, On) else None
    features = [
        (resolved.is_queued, "keeps a queue", "leave out queue="),
        (after and after.delay is not None, "waits after each event", "declare the wait as a state"),
        (after and len(after.event.parts) > 1, "follows any of several events", "give a delivery for each"),
        (len(delivery.diseases) > 1, "is for several diseases", "give a delivery for each"),
        (
            getattr(delivery.product, "result_delay", None) is not None,
            "waits for each result",
            "leave out result_delay=",
        ),
        (
            getattr(delivery.product, "is_timed", False),
            "wanes at a time drawn for each dose",
            "give waning= as a mean time",
        ),
        (isinstance(delivery.product, Assignment), "sets a value of each person's own", "move people between levels"),
    ]
    for _, does, instead in (each for each in features if each[0]):
        context.require_agents(f"module: {resolved.label}", f'the intervention "{resolved.label}" {does}', instead)


def refuse_after_death(resolved: ResolvedDelivery) -> None:
    def is_last(event: Event) -> bool:
        is_leaving = isinstance(event, Transition) and not any(isinstance(x, State) for x in event.dests)
        return is_leaving or isinstance(event, death)

    when = resolved.delivery.when
    if isinstance(when, On) and resolved.delivery.traced is None and any(map(is_last, when.event.parts)):
        refuse(
            ValueError(
                f"{resolved.label} follows an event that takes people out of the population, so it would reach nobody. "
                "Give trace= for their contacts, or count them with ss.outcome."
            )
        )


def traced_networks(context: Context, resolved: ResolvedDelivery) -> tuple[str, ...]:
    wanted, networks = resolved.delivery.traced, {each.name: each for each in context.scenario.networks}
    if wanted is None:
        return ()
    for name in (each for each in wanted if each not in networks):
        raise ValueError(unknown(f"network in trace= of {resolved.label}:", name, networks))
    with_ties = [name for name in wanted or networks if networks[name].has_ties]
    pools = " and ".join(name for name in wanted or networks if name not in with_ties)
    if not with_ties or (wanted and pools):
        raise CapabilityError(
            f"{resolved.label} cannot trace contacts in {pools or 'homogeneous mixing'}. A mixing pool or a contact "
            "matrix gives each person a hazard, and keeps no record of who met whom. Trace along a network, such as "
            "ss.StaticNet or ss.RandomNet."
        )
    if pools:
        context.remarks.caution(
            f"{resolved.label} traces no contacts in {pools}, which keeps no record of who met whom"
        )
    return tuple(with_ties)
