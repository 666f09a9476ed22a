"""`ss.save` and `ss.load`. docs/saving.md describes the format."""
