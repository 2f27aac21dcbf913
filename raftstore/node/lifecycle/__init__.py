"""How a data directory gets a node: by founding a cluster, joining one, restoring or recovering.

`forming` decides between the first two for a node that runs unattended.
"""
