"""Oracles for the elementary functions."""
