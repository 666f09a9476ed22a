"""The last step of lowering, for agents alone: the `AgentPlan`."""
