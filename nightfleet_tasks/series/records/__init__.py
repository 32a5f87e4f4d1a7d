"""A device's records: reading, storing, doubting and taking back."""
