"""Feature extraction: channel normalisation, a Gabor filter bank and texture scale estimation."""
