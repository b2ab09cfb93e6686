"""Work that runs on a cluster without its client."""
