"""What the inner step of a scenario is chosen for."""

from ...model.scenario import Scenario
from ...model.timeline import Accuracy


def accuracy_of(scenario: Scenario) -> Accuracy:
    """That of the solver. `"auto"` may have become agents, and a disease may ask for whole steps on its own."""
    if not scenario.as_agents:
        return scenario.accuracy
    return "written" if any(scenario.step_of(each) == "wholestep" for each in scenario.diseases) else "contract"
