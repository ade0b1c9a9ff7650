"""Finding, loading and checking datasets, photos and videos."""
