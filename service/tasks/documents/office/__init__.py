"""Office files, which are zips of XML parts."""
