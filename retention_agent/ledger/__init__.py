"""The durable record of what was taken from each file, and the types of plans and results."""
