"""Benchmarks of walfeed beside the other logical decoding plugins, on throw-away servers."""
