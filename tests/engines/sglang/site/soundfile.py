"""Stands in for a library that the HTTP server imports, and uses only for audio."""
