"""Train and test models on splits: one run, or a resumable benchmark with its tables."""
