"""The verbs of a schedule. Each applies TVM's stock primitives, so `sch.trace` shows it all."""
