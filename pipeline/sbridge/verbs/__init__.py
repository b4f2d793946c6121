"""The commands that act on a run: fit, resume, status, submit and report."""
