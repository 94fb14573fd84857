"""Group alerts into events, measure each one, and rank them by harm."""
