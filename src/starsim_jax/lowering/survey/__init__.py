"""What a scenario declares, read before any node is made."""
