"""The socket pump and its protocols, thin over a node."""
