"""The back end of `torch.compile`: `backend` cuts a graph into subgraphs for the engine."""
