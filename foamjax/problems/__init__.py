"""Problems posed as factorizations."""
