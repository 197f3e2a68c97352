"""Schedule calls that reach beyond one tensor: propagation, inlining, caches, and the automatic schedulers."""
