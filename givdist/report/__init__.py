"""Plots of a model, its results as tables, and the HTML page."""
