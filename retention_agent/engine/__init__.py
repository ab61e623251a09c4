"""The only code that changes data. `transaction` orders the writes; only `delete_parts` deletes a part."""
