"""Region features: copy the map to channels-last, and pool it a tile of channels at a time."""
