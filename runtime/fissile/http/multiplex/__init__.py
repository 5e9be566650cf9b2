"""Many calls on one connection from a router to an agent, so that one write and one read serve several."""
