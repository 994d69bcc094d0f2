"""Plotly figures as plain dicts, which cost nothing to import and little to build."""
