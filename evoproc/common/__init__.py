"""What every layer uses: errors, files and seeds."""
