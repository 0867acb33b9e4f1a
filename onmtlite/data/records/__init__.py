"""Files whose examples have named fields: tables, translation memories and media manifests."""
