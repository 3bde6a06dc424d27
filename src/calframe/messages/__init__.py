"""What calframe says to its user: errors, warnings, notes and suggestions."""
