"""Deliveries to agents: vaccines, tests and treatments, with follow-ups and contact tracing."""
