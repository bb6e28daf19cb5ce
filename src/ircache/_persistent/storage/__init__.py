"""Entries as bytes, in a folder and in remote stores. Nothing here knows of IR."""
