"""What a run gives back, the data it is compared with, and plots of both."""
