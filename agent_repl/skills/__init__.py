"""Skills: what cells defined, the variables beside them, and Agent Skills folders."""
