"""A user's expressions, conditions, modifiers and schedules, as nodes."""
