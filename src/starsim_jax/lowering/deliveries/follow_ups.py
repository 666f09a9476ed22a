"""Follow-ups and contact tracing: deliveries that go by each person's own history, and so need agents."""

from ...errors import CapabilityError, refuse, unknown
from ...model.deliveries import Assignment, Result, Seeds
from ...model.demography import death
from ...model.schedules import On
from ...model.transitions import Event, State, Transition
from ..context import Context
from ..survey.added_dimensions import Service, owners_of
from ..transitions.flows import FlowBuilder


def require_agents_for(context: Context, service: Service) -> None:
    delivery = service.delivery
    after = delivery.when if isinstance(delivery.when, On) else None
    features = [
        (service.is_queued, "keeps a queue", "leave out queue="),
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
        context.require_agents(f"module: {service.label}", f'the intervention "{service.label}" {does}', instead)


def refuse_after_death(service: Service) -> None:
    def is_last(event: Event) -> bool:
        is_leaving = isinstance(event, Transition) and not any(isinstance(x, State) for x in event.dests)
        return is_leaving or isinstance(event, death)

    when = service.delivery.when
    if isinstance(when, On) and service.delivery.traced is None and any(map(is_last, when.event.parts)):
        refuse(
            ValueError(
                f"{service.label} follows an event that takes people out of the population, so it would reach nobody. "
                "Give trace= for their contacts, or count them with ss.outcome."
            )
        )


def _befalls_uninfected(flows: FlowBuilder, event: Event) -> bool:
    """Whether, in a branching process of agents, it can happen to someone who does not thereby become a case."""
    context, cause = flows.context, event.delivery if isinstance(event, Result) else event
    if any(service.event is cause for service in context.groups.services):
        return cause in flows.reaching_uninfected
    if not isinstance(cause, Transition):
        return True
    uninfected = context.infections[0].uninfected
    is_from_them = cause.source in uninfected or not isinstance(cause.source, State)
    return is_from_them and any(dest in uninfected for dest in cause.dests)


def _refuse_following_uninfected(what: str) -> None:
    raise CapabilityError(
        f"The uninfected of a branching process are not agents, so nothing can follow each of them, but {what}. "
        "Keep it to the cases, with who=, or leave out branching=."
    )


def check_reach(flows: FlowBuilder, service: Service, states: list[State]) -> None:
    """Note a delivery to these states that reaches the uninfected, and refuse it if it must know them one by one."""
    context, product, when = flows.context, service.delivery.product, service.delivery.when
    if not (context.scenario.branching and context.scenario.as_agents):
        return
    if not context.infections[0].uninfected & set(states):
        return
    if isinstance(when, On) and not any(_befalls_uninfected(flows, each) for each in when.event.parts):
        return
    if (
        service.needs_follow_up
        or getattr(product, "result_delay", None) is not None
        or getattr(product, "is_timed", False)
    ):
        _refuse_following_uninfected(f'"{service.label}" reaches them, and keeps a time for each person')
    if not isinstance(product, Seeds):
        flows.reaching_uninfected.add(service.event)


def check_histories(flows: FlowBuilder) -> None:
    """A new case is a new agent, who would have forgotten what happened to them before."""
    context = flows.context
    for event, _ in context.histories if context.scenario.branching else ():
        if _befalls_uninfected(flows, event):
            name = owners_of(context.scenario, context.groups.services, event)[0]
            _refuse_following_uninfected(f'.since or .n_times is read of "{name}", which can happen to them')


def traced_networks(context: Context, service: Service) -> tuple[str, ...]:
    wanted, networks = service.delivery.traced, {each.name: each for each in context.scenario.networks}
    if wanted is None:
        return ()
    for name in (each for each in wanted if each not in networks):
        raise ValueError(unknown(f"network in trace= of {service.label}:", name, networks))
    with_ties = [name for name in wanted or networks if networks[name].has_ties]
    pools = " and ".join(name for name in wanted or networks if name not in with_ties)
    if not with_ties or (wanted and pools):
        raise CapabilityError(
            f"{service.label} cannot trace contacts in {pools or 'homogeneous mixing'}. A mixing pool or a contact "
            "matrix gives each person a hazard, and keeps no record of who met whom. Trace along a network, such as "
            "ss.StaticNet or ss.RandomNet."
        )
    if pools:
        context.remarks.caution(f"{service.label} traces no contacts in {pools}, which keeps no record of who met whom")
    return tuple(with_ties)
