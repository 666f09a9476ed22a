"""How the ODE crosses time: its segments, its equations, and the integrators with their derivatives."""
