"""`warmset doctor`: what this machine offers, and what stands in the way.

It makes no network call and imports no framework, since importing one can take the TPU.
"""
