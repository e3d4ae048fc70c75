"""What particular programs assume of an adapter."""
