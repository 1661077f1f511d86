"""Running torch on the hardware at hand: devices, matrix products and a fused Adam."""
