"""The results that a program gives: states, counted flows, delayed outcomes and derived results."""
