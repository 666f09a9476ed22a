"""The mathematics of dwell times: mixtures of Erlang stages, their error, and the slots of conveyors."""
