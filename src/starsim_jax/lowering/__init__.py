"""From declarations to a program. `pipeline.py` takes the steps in order."""
