"""The public calls that give figures, each in a file or folder with the statistics behind it."""
