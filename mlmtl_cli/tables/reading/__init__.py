"""Table files, read as people save them."""
