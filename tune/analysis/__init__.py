"""What mattered in a sweep, and how sure that is. Works from the manifest and stored results alone."""
