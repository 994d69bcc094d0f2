"""A model with its preprocessing as an ONNX graph, which runs without fleetfit."""
