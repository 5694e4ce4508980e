"""Terminal tables, the HTML report and model summaries."""
