"""Tables in: files and frames as typed columns, and case data lined up with a sim's results."""
