"""Finding, by experiment, the call at which a run went wrong."""
