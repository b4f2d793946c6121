"""The validated job, its defaults, and its rounds."""
