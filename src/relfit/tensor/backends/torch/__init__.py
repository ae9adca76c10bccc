"""The back end of PyTorch, for a GPU. Nothing imports it until a connection names a device."""
