"""From text to a checked sweep file."""
