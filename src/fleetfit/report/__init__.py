"""From a run record to a summary, figures and an HTML page."""
