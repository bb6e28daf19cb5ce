"""The wrappers through which ircache learns what a program does with a binding."""
