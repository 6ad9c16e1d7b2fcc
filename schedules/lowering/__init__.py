"""The passes that take a scheduled function to device TIR."""
