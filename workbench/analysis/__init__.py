"""Facts about a program that several passes share."""
