"""From the members' maps to a mask and boxes."""
