"""Records that come in by themselves, and answers that go out: by folder and the site's broker."""
