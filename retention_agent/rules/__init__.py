"""Steps that are SQL or file conditions."""
