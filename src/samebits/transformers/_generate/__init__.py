"""`generate`: sampling in which a request's text follows from its own prompt and seed."""

from samebits._support import extras as _extras

with _extras.needs("transformers", "samebits.transformers.generate"):
    import transformers as _transformers

    _extras.check_release(_transformers)  # we call its private methods

from samebits.transformers._generate.call import generate

__all__ = ["generate"]
