"""An HTML page for listening to speaker labels and a system's errors, and correcting the labels."""

lazy from sep28k.review.page import Review, write_review
