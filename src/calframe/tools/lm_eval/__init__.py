"""What lm-evaluation-harness writes with `--log_samples`: a folder per model, and a file per task and run."""
