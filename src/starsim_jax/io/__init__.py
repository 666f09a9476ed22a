"""Tables and case data in; exported results and saved files out."""
