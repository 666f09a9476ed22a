"""The third step of lowering: the blocks, flows, pulses and results that every solver shares."""
