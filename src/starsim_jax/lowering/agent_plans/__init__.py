"""The `AgentPlan`: each transition, route and partnership as one agent meets it."""
