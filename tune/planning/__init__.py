"""From a sweep file to its cells and trials."""
