"""The public operations. Each documents itself, checks its arguments and plans a program for a back end."""
