"""A smoothed law of an end's rows, chosen on held-out rows, from which training draws afresh."""
