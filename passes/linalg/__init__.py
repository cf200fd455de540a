"""The parts of convert-linalg-to-red."""
