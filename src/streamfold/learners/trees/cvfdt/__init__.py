"""CVFDT (Hulten, Spencer and Domingos, KDD 2001): a Hoeffding tree over a sliding window.

Every node has counts over the window's samples that have reached it since it was made. All nodes
share one set of bins, so a sample is added only to the deepest of them, and an inner node's counts
are its own plus its descendants'. That makes the cost of a sample independent of the tree's depth.
"""
