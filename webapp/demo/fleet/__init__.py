"""Ports, routes and vessels, in PostGIS."""
