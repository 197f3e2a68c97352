"""From a call to launched kernels: arguments, plans, caches and devices."""
