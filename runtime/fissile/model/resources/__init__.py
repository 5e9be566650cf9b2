"""One module per kind. A field's annotation is its schema, and its description is its documentation."""
