"""From a spec to stored scores."""
