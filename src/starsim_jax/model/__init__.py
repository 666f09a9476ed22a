"""What a user declares. Nothing here solves anything."""
