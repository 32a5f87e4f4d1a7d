"""The day: releases, and the answers that they give by command, API and output."""
