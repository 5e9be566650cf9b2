"""Message queue triggers: one consumer, an adapter for each broker, and the controller that runs them."""
