"""A method is a value: its first coupling, schedule, drift and sampler, with their settings."""
