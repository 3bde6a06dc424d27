"""What users' values mean, however they were stored: keys, truth words, dates and SQL."""
