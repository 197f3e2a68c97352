"""Automatic scheduling: clean up the graph, cut it into segments, and schedule each as an expert would by hand."""
