"""Many runs of a model: batches on all the cores, and expectations with unbiased gradients."""
