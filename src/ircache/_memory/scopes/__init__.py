"""Where entries live, and when they end."""
