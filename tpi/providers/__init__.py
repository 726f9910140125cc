"""Where clusters and storage run. Each provider is a package that implements `base.Provider`."""
