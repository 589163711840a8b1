"""Every way that people hold a program."""
