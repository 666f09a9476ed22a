"""The population: its groups, its start, births, deaths and aging, and diseases that share it."""
