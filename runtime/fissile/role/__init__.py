"""What a role is given by the process that hosts it."""
