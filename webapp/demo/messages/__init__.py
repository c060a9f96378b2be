"""The conversation about a shipment."""
