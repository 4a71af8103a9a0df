"""Step times in what a training job prints."""
