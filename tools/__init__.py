"""What builds, checks and demonstrates Verbatim. Run as `python3 -m tools.NAME`."""
