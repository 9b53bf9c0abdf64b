"""Serves a range of sizes with a few static graphs. docs/loader.md has the method."""
