"""The language and the time zone in which a page is written.

Each language has a gettext catalogue here. Texts of the pages are marked with `_`. Sentences that
were stored or sent in English are in the context "said", and `sentences.py` recognises them.
"""
