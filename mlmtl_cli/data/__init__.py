"""From files and generators to rows indexed by task."""
