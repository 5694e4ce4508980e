"""A SavedModel or a TFLite file as one flat graph of ops, and what can be learnt from it."""
