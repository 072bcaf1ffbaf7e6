"""Verified traffic among programs that are killed, frozen, stopped and reconfigured at random."""
