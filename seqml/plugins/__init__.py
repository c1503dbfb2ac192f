"""From a name to a class, ours or a user's, and the hashing and copying of users' files."""
