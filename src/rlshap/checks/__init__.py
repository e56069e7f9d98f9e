"""Catching wrong set-ups before they are explained."""
