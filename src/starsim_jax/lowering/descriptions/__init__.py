"""A lowered model as words, equations and a picture."""
