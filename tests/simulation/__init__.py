"""Runs the shipped driver, core, WAL and state machine on a simulated clock, network and disk."""
