"""The durable record, and the types of plans and results."""
