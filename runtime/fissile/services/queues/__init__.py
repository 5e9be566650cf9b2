"""Message queue triggers: one consumer core, an adapter for each broker, and the controller that runs them."""
