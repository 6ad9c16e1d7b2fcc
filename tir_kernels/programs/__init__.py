"""The loop nests."""
