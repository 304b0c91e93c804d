"""`kbrl export`: a trained agent as an ONNX file."""
