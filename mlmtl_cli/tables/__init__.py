"""From files and frames to encoded rows, and from predictions back to files."""
