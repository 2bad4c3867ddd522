"""FreeBSD's hwpmc logs: as `pmcstat -O` writes them, and as `pmcstat -R` prints them."""
