"""Parts that several kinds of learner share."""
