"""Deliveries: whom they reach and when, their follow-ups, and their triggers."""
