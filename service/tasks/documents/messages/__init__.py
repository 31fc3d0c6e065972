"""The messages of programs: po and JSON files, and the plurals and escapes in their strings."""
