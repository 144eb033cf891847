"""The elementwise passes that translate between TensorRT's layouts and the engine's."""
