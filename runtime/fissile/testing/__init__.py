"""A throwaway node for testing functions. `plugin` offers it to pytest as the fixture `fissile_node`."""
