"""What each command does, from the user's files to the files that it writes."""
