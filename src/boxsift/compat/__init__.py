"""Stand-ins for other libraries: thin adapters over the one engine, each with its peer's conventions."""
