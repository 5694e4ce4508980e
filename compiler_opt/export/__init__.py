"""SavedModel, TFLite, AOT and the plugin, and the checks on them."""
