"""An organisation's shipments."""
