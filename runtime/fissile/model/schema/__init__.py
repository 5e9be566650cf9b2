"""What a kind is declared with: field types, validation rules, and the CRD generated from them."""
