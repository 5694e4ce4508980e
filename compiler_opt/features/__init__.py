"""The feature spec, traces and vocabularies."""
