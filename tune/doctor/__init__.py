"""`seqml doctor`: what a bug report needs, and whether trials work on this machine."""
