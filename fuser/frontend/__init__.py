"""Ways to define a fusion other than by hand."""
