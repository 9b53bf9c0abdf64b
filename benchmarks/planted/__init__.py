"""Small models, faults to plant in a device, and the truth about both. Nothing here imports npudoctor."""
