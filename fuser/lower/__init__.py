"""From a scheduled fusion to the kernel IR. Every check of how data moves is made here."""
