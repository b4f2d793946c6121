"""Following a run: progress, and the mirror in MLflow."""
