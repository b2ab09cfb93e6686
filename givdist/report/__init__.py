"""Output tables, plots and the HTML page."""
