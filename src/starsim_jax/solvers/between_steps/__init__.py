"""What happens around any solver's step, and the loop over steps that takes it."""
