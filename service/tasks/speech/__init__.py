"""Speech recognition: from an audio file to a transcript or subtitles."""
