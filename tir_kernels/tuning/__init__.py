"""Exploring schedules: `tirk.tune`. See docs/tuning.md."""
