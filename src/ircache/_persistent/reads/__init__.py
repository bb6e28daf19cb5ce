"""What a body reads while it runs: recording it, and checking it again before a hit."""
