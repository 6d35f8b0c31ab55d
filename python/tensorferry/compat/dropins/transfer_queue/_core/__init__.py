"""TransferQueue's calls in terms of tensorferry's. Nothing here is public."""
