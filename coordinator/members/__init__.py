"""Who belongs: devices and operators, their removal, and what a restore must not undo."""
