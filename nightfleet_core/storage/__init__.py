"""What a program keeps in its home: SQLite databases and content-addressed files."""
