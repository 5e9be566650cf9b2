"""The HTTP core, signing, and the messages that services exchange."""
