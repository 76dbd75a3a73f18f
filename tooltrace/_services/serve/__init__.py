"""`tooltrace serve`: takes calls into a store, and gives its metrics and answers to others.

`service.py` owns the store, and `server.py` and `grpc_server.py` put it on the network.
"""
