"""What the solvers of whole people share: draws, values held for a while, and guards on their gradients."""
