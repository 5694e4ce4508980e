"""The files that LLVM's own build takes: SavedModel, TFLite and AOT object."""
