"""The one flat program that every solver runs: its rate graph, its dynamics and its reproduction numbers."""
