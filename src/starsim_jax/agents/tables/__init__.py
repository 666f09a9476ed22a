"""Writing a program as the table that the kernel reads. This is plain Python."""
