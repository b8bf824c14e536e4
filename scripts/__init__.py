"""Development tools; run them from the top of the checkout with `python3 -m`."""
