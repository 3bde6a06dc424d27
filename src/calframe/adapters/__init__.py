"""From a domain's records to scores and outcomes."""
