"""The builder manager: builds each Package's source into its deployment archive."""
