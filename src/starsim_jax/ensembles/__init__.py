"""Many runs of a model: batches on cores, devices and executors, and expectations with unbiased gradients."""
