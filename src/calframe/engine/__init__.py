"""Options and data in, checked tallies out. docs/development.md follows one call through it."""
