"""What the data path costs, in instructions."""
