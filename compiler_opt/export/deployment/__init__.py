"""The files that LLVM's own build takes: SavedModel, TFLite, AOT object and EmitC model."""
