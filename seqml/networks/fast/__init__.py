"""How the networks' layers and a method's steps are made fast. Nothing here changes the mathematics."""
