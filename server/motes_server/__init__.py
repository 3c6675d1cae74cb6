"""The motes server."""
