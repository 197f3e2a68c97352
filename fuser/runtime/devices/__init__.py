"""The devices, each behind the interface in `interface.py`."""
