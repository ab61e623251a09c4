"""The `coreset` selector: its options, the teacher model and the selection rounds."""
