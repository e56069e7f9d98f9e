"""Running tasks on cores or a cluster, with progress bars, named random streams and hashes."""
