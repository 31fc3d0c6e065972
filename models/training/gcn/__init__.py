"""Train GCNs. Start at `fit.py`; `nodes.py`, `links.py` and `graphs.py` hold the tasks."""
