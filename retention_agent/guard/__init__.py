"""Fits the selectors on a sample and holds their loss to the budget. Start at `decision.decide`."""
