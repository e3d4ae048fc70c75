"""Tests of the command, the installed tree and the libraries as files."""
