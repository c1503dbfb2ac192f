"""Reading and writing the store."""
