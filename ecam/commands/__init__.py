"""What each `ecam` command does."""
