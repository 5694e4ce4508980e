"""Works out which inlining decision moved which bytes. Needs no TensorFlow."""
