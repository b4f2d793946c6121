"""The maps between users' values and the space that is bridged."""
