"""Margin losses and classifier heads."""
