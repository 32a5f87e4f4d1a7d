"""Models as devices know them: graphs, weights and the file that joins the two."""
