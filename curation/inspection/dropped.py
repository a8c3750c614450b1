from curation.review.dropped import drop_rates

__all__ = ["drop_rates"]
