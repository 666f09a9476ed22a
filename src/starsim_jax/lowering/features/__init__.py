"""Features that a model may leave out, such as strains, places and pregnancy."""
