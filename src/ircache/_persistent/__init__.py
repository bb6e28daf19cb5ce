"""Results that outlive a process. Nothing here patches a binding."""
