"""The builder manager, which has each Package's source built into its deployment archive."""
