"""Look inside: what a fusion compiles to, and what running it costs."""
