"""A fitted bridge of one or more legs: loading, translating and exporting."""
