"""Features that are derived from event time and from each entity's history."""
