"""Import and export. Imports only `model`."""
