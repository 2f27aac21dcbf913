"""What every layer says: keys, values, rights, requests, replies, errors and limits.

Imports nothing else of ours.
"""
