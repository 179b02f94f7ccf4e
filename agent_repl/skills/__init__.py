"""Skills: what cells defined, and Agent Skills folders."""
