"""How a loop nest becomes a kernel."""
