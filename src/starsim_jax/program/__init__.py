"""Lowering: from declarations to the one flat program that every solver runs."""
