"""Printers of the kernel IR. They decide nothing."""
