"""What a kind is declared with: `Kind`, field types and rules, and the schema derived from them."""
