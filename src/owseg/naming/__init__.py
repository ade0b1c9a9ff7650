"""Learning from a few labelled photos which masks are wanted, and what they are called."""
