"""Benchmarks and studies. Run them from the checkout, as `python -m experiments.NAME`."""
