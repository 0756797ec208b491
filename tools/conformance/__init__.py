"""Checks `attnjit run` against float64 attention. It shares no code with the library."""
