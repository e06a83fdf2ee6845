"""Shapes, text and layout, whatever the picture."""
