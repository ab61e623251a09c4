"""The `embedded` selector: a network that prunes rows and columns as it trains."""
