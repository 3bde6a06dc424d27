"""HTML pages that work offline: the report, and a single chart."""
