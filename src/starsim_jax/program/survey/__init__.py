"""The first step of lowering: what a scenario declares, read before any node is made."""
