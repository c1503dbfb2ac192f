"""From DataFrames to the terminal, Markdown, LaTeX, figures and the report."""
