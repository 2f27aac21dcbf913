"""Consensus alone. Messages, time and proposals go in; what to persist, send and apply comes out.

No I/O, clock, thread or knowledge of keys, and no import of anything else of ours. Sections (§) are those
of Ongaro and Ousterhout's paper, and "thesis" is Ongaro's.
"""
