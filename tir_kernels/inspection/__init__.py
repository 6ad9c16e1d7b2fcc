"""Looking at a build: its stages, what slows it, how it differs from another, and exporting it."""
