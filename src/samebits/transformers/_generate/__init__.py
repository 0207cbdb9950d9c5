"""`generate`: sampling in which a request's text follows from its own prompt and seed."""

from samebits.transformers._generate.call import generate

__all__ = ["generate"]
