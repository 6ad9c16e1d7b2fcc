"""What a kernel must give, and the check that it does."""
