"""From columns as users give them to the numbers that are searched."""
