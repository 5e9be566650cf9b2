"""What each screen shows and does. A function here takes a Scope and its parameters, and gives a Document."""
