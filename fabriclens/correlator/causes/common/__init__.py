"""What several causes share."""
